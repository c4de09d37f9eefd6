std = "ngx_lua"
files["benchmarks/harness/load.lua"] = {
    std = "luajit",
    globals = { "setup", "init", "request", "response", "done", "wrong", "left" },
    read_globals = { "wrk" },
}
