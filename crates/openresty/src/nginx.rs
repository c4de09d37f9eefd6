//! Calls into NGINX, through the functions that its Lua module exports for lua-resty-core. Reading and editing
//! heads from here makes no Lua string or table.

use std::{
    ffi::{CStr, c_char, c_int, c_void},
    fmt,
    mem::{self, MaybeUninit},
    ptr::{null, null_mut},
    slice,
    sync::OnceLock,
};

use phasegate_redact::{Form, redact};

use crate::nginx_version;

/// The request that NGINX is handling during one call from Lua.
#[derive(Clone, Copy)]
pub(crate) struct Nginx {
    r: Request,
}

type Request = *mut c_void;

/// NGINX had no memory, or would not take a header.
pub(crate) struct Refused;

#[derive(Clone, Copy)]
pub(crate) enum Side {
    Request,
    Response,
}

#[derive(Clone, Copy)]
pub(crate) enum Edit<'a> {
    Set(&'a [u8]),
    Add(&'a [u8]),
    Remove,
}

/// NGINX's own numbers.
#[derive(Clone, Copy)]
pub(crate) enum Level {
    Error = 4,
    Warn = 5,
}

impl Nginx {
    /// # Safety
    /// `r` is an `ngx_http_request_t` that is in a Lua handler for as long as the result is used.
    pub(crate) unsafe fn new(r: Request) -> Self {
        Self { r }
    }

    /// No other request has it until this one has [ended](Self::watch_for_end).
    pub(crate) fn key(self) -> usize {
        self.r.addr()
    }

    pub(crate) fn is_subrequest(self) -> bool {
        // SAFETY: `r` is live.
        unsafe { (api().is_subrequest)(self.r) != 0 }
    }

    /// Has `ended` called with the [key](Self::key) after the log phase. Unlike a Lua hook, no location can leave that out.
    pub(crate) fn watch_for_end(self, ended: extern "C" fn(*mut c_void)) -> Result<(), Refused> {
        // SAFETY: `r` is live, and starts as `RequestStart` does in the versions and builds that `link` accepts.
        let cleanup = unsafe { (api().pool_cleanup_add)((*self.r.cast::<RequestStart>()).pool, 0).as_mut() };
        *cleanup.ok_or(Refused)? = Cleanup { handler: Some(ended), data: self.r };
        Ok(())
    }

    /// One of NGINX's built-in variables, or nothing if it is not set.
    pub(crate) fn variable(&self, name: &'static str) -> &[u8] {
        let mut value = null();
        let mut length = 0;
        let mut lowered = [0; 32];
        let lowered = lowered[..name.len()].as_mut_ptr();
        // SAFETY: `r` is live, and there is room for the name. The value is in the request's pool.
        unsafe {
            let found = (api().var_get)(
                self.r,
                name.as_ptr(),
                name.len(),
                lowered,
                0,
                &mut value,
                &mut length,
                &mut null(),
            );
            if found == 0 { items(value, length) } else { &[] }
        }
    }

    /// Calls `each` with the name and value of every request header.
    pub(crate) fn request_headers(self, mut each: impl FnMut(&[u8], &[u8])) {
        // SAFETY: `r` is live. A limit of zero is none.
        let count = unsafe { (api().req_get_headers_count)(self.r, 0, &mut 0) }.max(0);
        let (mut usual, mut many) = ([const { MaybeUninit::<[Str; 2]>::uninit() }; 64], Vec::new());
        let lines = usual.get_mut(..count as usize).unwrap_or_else(|| {
            many.resize_with(count as usize, MaybeUninit::uninit);
            &mut many
        });
        // SAFETY: NGINX fills in as many lines as it has just counted, with texts that the request owns.
        unsafe {
            if (api().req_get_headers)(self.r, lines.as_mut_ptr().cast(), count, 1) == 0 {
                for [name, value] in lines.iter().map(|line| line.assume_init_ref()) {
                    each(items(name.data, name.length as usize), items(value.data, value.length as usize));
                }
            }
        }
    }

    pub(crate) fn edit(self, side: Side, name: &[u8], edit: Edit<'_>) -> Result<(), Refused> {
        let (value, length) = match edit {
            Edit::Set(value) | Edit::Add(value) => (value.as_ptr(), value.len()),
            Edit::Remove => (null(), 0),
        };
        let (r, replaces, error) = (self.r, c_int::from(!matches!(edit, Edit::Add(_))), &mut null());
        let (key, is_nil) = (name.as_ptr(), value.is_null().into());
        // SAFETY: `r` is live, and NGINX copies the name and the value.
        let result = unsafe {
            match side {
                Side::Request => {
                    (api().req_set_header)(r, key, name.len(), value, length, null(), 0, replaces, error)
                }
                Side::Response => (api().set_resp_header)(
                    r,
                    key,
                    name.len(),
                    is_nil,
                    value,
                    length,
                    null(),
                    0,
                    replaces,
                    error,
                ),
            }
        };
        if result != 0 {
            log(Some(self), Level::Error, format_args!("NGINX refused the header {}", name.escape_ascii()));
            return Err(Refused);
        }
        Ok(())
    }
}

/// Writes one line to the error log: the request's, or else the main one.
pub(crate) fn log(nginx: Option<Nginx>, level: Level, message: fmt::Arguments<'_>) {
    let Some(api) = API.get() else { return };
    let line = redact(Form::Words, &format!("phasegate: {message}")).replace(char::is_control, " ");
    // SAFETY: the request is live or null, and the line is copied.
    unsafe { (api.raw_log)(nginx.map_or(null_mut(), |it| it.r), level as c_int, line.as_ptr(), line.len()) };
}

/// Finds NGINX's functions, and keeps this library loaded: a reload closes the Lua state that opened it, and a
/// worker may exit while one of our threads runs.
pub(crate) fn link() -> Result<(), String> {
    let mut library = MaybeUninit::uninit();
    // SAFETY: `dladdr` fills in the name of the file that holds this function.
    unsafe {
        if libc::dladdr(link as *const c_void, library.as_mut_ptr()) != 0 {
            let flags = libc::RTLD_NOW | libc::RTLD_NOLOAD | libc::RTLD_NODELETE;
            libc::dlopen(library.assume_init().dli_fname, flags);
        }
    }
    // SAFETY: this is an `ngx_module_t`, which in every release is longer than `ModuleStart`.
    nginx_version::check(unsafe { (*symbol(c"ngx_core_module")?.cast::<ModuleStart>()).version })?;
    symbol(c"ngx_http_file_cache_new").map_err(|_| "NGINX built --without-http-cache is not supported")?;
    let api = Api::find()?;
    API.get_or_init(|| api);
    Ok(())
}

/// # Safety
/// `start` points at `length` items that last for `'a`, or `length` is zero.
pub(crate) unsafe fn items<'a, T>(start: *const T, length: usize) -> &'a [T] {
    // SAFETY: by the caller's promise. C may give a null pointer for nothing.
    if length == 0 { &[] } else { unsafe { slice::from_raw_parts(start, length) } }
}

fn symbol(name: &CStr) -> Result<*mut c_void, String> {
    // SAFETY: the name ends in NUL.
    let found = unsafe { libc::dlsym(libc::RTLD_DEFAULT, name.as_ptr()) };
    if found.is_null() { Err(format!("this NGINX has no symbol {name:?}")) } else { Ok(found) }
}

fn api() -> &'static Api {
    API.get().expect("a request needs a config, and loading one links")
}

static API: OnceLock<Api> = OnceLock::new();

macro_rules! api {
    ($($field:ident = $symbol:literal: fn($($argument:ty),*) -> $result:ty;)*) => {
        struct Api {
            $($field: unsafe extern "C" fn($($argument),*) -> $result,)*
        }

        impl Api {
            fn find() -> Result<Self, String> {
                Ok(Self {$(
                    // SAFETY: these signatures are the same in lua-nginx-module 0.10.23 and 0.10.29.
                    $field: unsafe {
                        mem::transmute::<*mut c_void, unsafe extern "C" fn($($argument),*) -> $result>(
                            symbol($symbol)?,
                        )
                    },
                )*})
            }
        }
    };
}

type Bytes = *const u8;
type Error = *mut *const c_char;

api! {
    pool_cleanup_add = c"ngx_pool_cleanup_add": fn(*mut c_void, usize) -> *mut Cleanup;
    is_subrequest = c"ngx_http_lua_ffi_is_subrequest": fn(Request) -> c_int;
    raw_log = c"ngx_http_lua_ffi_raw_log": fn(Request, c_int, Bytes, usize) -> c_int;
    var_get = c"ngx_http_lua_ffi_var_get":
        fn(Request, Bytes, usize, *mut u8, c_int, *mut Bytes, *mut usize, Error) -> c_int;
    req_get_headers_count = c"ngx_http_lua_ffi_req_get_headers_count": fn(Request, c_int, *mut c_int) -> c_int;
    req_get_headers = c"ngx_http_lua_ffi_req_get_headers": fn(Request, *mut [Str; 2], c_int, c_int) -> c_int;
    req_set_header = c"ngx_http_lua_ffi_req_set_header":
        fn(Request, Bytes, usize, Bytes, usize, *const Str, usize, c_int, Error) -> c_int;
    set_resp_header = c"ngx_http_lua_ffi_set_resp_header":
        fn(Request, Bytes, usize, c_int, Bytes, usize, *const Str, usize, c_int, Error) -> c_int;
}

/// `ngx_http_lua_ffi_str_t`
#[repr(C)]
struct Str {
    length: c_int,
    data: Bytes,
}

/// The start of `ngx_pool_cleanup_t`.
#[repr(C)]
struct Cleanup {
    handler: Option<extern "C" fn(*mut c_void)>,
    data: *mut c_void,
}

/// The start of `ngx_module_t`.
#[repr(C)]
struct ModuleStart {
    /// Two indexes, the name and two spares.
    unused: [usize; 5],
    version: usize,
}

/// The start of `ngx_http_request_t`.
#[repr(C)]
struct RequestStart {
    signature: u32,
    /// The connection, four arrays of contexts and configs, two handlers, the cache, and two of the upstream.
    unused: [*mut c_void; 10],
    pool: *mut c_void,
}
