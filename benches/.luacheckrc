std = "ngx_lua"
files["benchmarks/harness/load.lua"] = {
    std = "luajit",
    globals = { "setup", "init", "request", "response", "done", "wrong", "left" },
    read_globals = { "wrk" },
}
files["benchmarks/harness/paced.lua"] = { std = "luajit", globals = { "init", "request", "delay", "done" } }
