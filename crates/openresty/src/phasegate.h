/* The ABI between the library and phasegate.lua, which gets this text from phasegate_header().
 * It has no preprocessor lines, because LuaJIT reads it as it is. Call everything from the worker's own thread. */

enum { PHASEGATE_ABI = 2 };

/* The library's texts are valid until the next call. An absent one is a null pointer. */
typedef struct { const char *data; size_t length; } phasegate_text;

typedef struct phasegate_config phasegate_config;

typedef struct {
    const char *path;
    bool passes_unknown_hosts;
    bool takes_upstream;
    bool takes_target;
    phasegate_config *config; /* set by a load that succeeds */
    phasegate_text error;     /* set by one that fails */
} phasegate_loading;

enum {
    PHASEGATE_REWRITE,
    PHASEGATE_ACCESS,
    PHASEGATE_ERROR_PAGE,
    PHASEGATE_HEADER_FILTER,
    PHASEGATE_BODY_FILTER,
    PHASEGATE_LOG
};

/* A function that takes a step returns what Lua must do next, and fills in the fields that go with it. */
enum {
    PHASEGATE_DONE,
    PHASEGATE_BROKEN,  /* fail the request; the cause is in the error log */
    PHASEGATE_EXIT,    /* end it with NGINX's own page for `number` */
    PHASEGATE_FORWARD, /* set `path`, `query`, `upstream` and `target`, where present */
    PHASEGATE_ANSWER,  /* send the status `number` and the body `data` */
    PHASEGATE_STATUS,  /* change the status to `number` */
    PHASEGATE_WRITE,   /* put `data` in place of this piece of the body; the last if `number` is 1 */
    PHASEGATE_TEXT,    /* `data` is what was asked for */
    PHASEGATE_MISUSE,  /* raise the error `data` */
    PHASEGATE_HEAD,    /* call phasegate_head */
    PHASEGATE_PIECE,   /* call phasegate_piece */
    PHASEGATE_BODY,    /* call phasegate_body with the first `number` bytes */
    PHASEGATE_COUNT,   /* count the key `data` in a window of `seconds`, which slides if `number` is a limit and
                          not 0, and call phasegate_counted */
    PHASEGATE_SLEEP,   /* wait `seconds`, and call phasegate_woke */
    PHASEGATE_CONNECT, /* within `seconds`, send `data` to `address` and port `number`, with TLS if there is a
                          `server_name`, and call phasegate_received or phasegate_failed */
    PHASEGATE_RECEIVE  /* read on, and call one of them again */
};

typedef struct {
    double number, seconds;
    phasegate_text data, path, query, upstream, target, address, server_name;
} phasegate_step;

bool phasegate_load(phasegate_loading *loading);
void phasegate_unload(phasegate_config *config);

/* `r` is NGINX's request. What the library keeps for it is freed with the request's pool. */
int phasegate_enter(phasegate_config *config, void *r, int hook, phasegate_step *step);

/* `lines` are a name and a value for each header. */
int phasegate_head(void *r, int status, const phasegate_text *lines, size_t length, phasegate_step *step);
int phasegate_piece(void *r, const char *data, size_t length, bool is_last, phasegate_step *step);
int phasegate_body(void *r, const char *data, size_t length, phasegate_step *step);
/* A count of zero says that counting failed. */
int phasegate_counted(void *r, double count, double seconds_left, phasegate_step *step);
int phasegate_woke(void *r, phasegate_step *step);
/* No data says that the server has closed. */
int phasegate_received(void *r, const char *data, size_t length, phasegate_step *step);
int phasegate_failed(void *r, const char *why, bool was_connected, phasegate_step *step);

/* Values and log fields are JSON. */
int phasegate_value(phasegate_config *config, void *r, const char *name, phasegate_step *step);
int phasegate_supply(phasegate_config *config, void *r, const char *name, const char *json, phasegate_step *step);
int phasegate_log_fields(void *r, phasegate_step *step);
/* What this worker has counted since the last call: a line with a series and a number for each. */
int phasegate_take_metrics(phasegate_step *step);
