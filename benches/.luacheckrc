std = "ngx_lua"
files["load.lua"] = {
    std = "luajit",
    globals = { "setup", "init", "request", "response", "done", "wrong" },
}
