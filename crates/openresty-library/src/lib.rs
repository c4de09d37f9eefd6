//! `libphasegate_nginx.so`: the stock modules, for `phasegate.lua` to load.

phasegate_openresty::library!(phasegate_openresty::Bridge::new().stock_modules());
