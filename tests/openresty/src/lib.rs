//! A library as a user would build it: the stock modules, and some of its own. For tests only.

mod modules;

use modules::{Census, Crash, Greet, Identify, Inspect, Late, Leave, Login, Page, Shout, Token, Visitor};
use phasegate_openresty::{Bridge, library};

library!(
    Bridge::new()
        .stock_modules()
        .module::<Identify>()
        .module::<Greet>()
        .module::<Census>()
        .module::<Crash>()
        .module::<Inspect>()
        .module::<Late>()
        .module::<Leave>()
        .module::<Login>()
        .module::<Page>()
        .module::<Shout>()
        .readable("visitor", Visitor::clone)
        .writable("visitor", |visitor: Visitor| visitor)
        .readable("explosive", |_: &Token| -> u8 { panic!("while showing a value") })
);

#[cfg(doctest)]
#[doc = include_str!("../../../docs/guides/openresty.md")]
mod page {}
