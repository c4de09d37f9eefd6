//! The five products' suites, on all three targets.

use std::{fs, path::PathBuf, process::Command};

use phasegate_testbed::Origin;

use crate::rig::{Port, Site, assert_has, chosen, own_library, repository, stock_library};

#[test]
fn the_same_suites_pass_on_lua_on_the_bridge_and_on_phasegate() {
    let folder = |name: &str| repository().join("flamingo-tests").join(name);
    let suites = |name: &str| {
        let files = folder(name).read_dir().unwrap().map(|entry| entry.unwrap().path());
        let suites = files.filter(|path| path.is_file() && !path.ends_with("flamingo.toml"));
        suites.map(|path| fs::canonicalize(path).unwrap()).collect::<std::collections::BTreeSet<_>>()
    };
    assert_eq!(suites("legacy-vs-bridge"), suites("legacy-vs-new"));

    for name in ["legacy-vs-bridge", "legacy-vs-new"] {
        let mut flamingo = Command::new(binary("FLAMINGO_BINARY", "flamingo"));
        flamingo.env("PHASEGATE_BINARY", binary("PHASEGATE_BINARY", "phasegate"));
        let ran = flamingo
            .env("PHASEGATE_LIBRARY", stock_library())
            .arg("compare")
            .arg(folder(name))
            .output()
            .unwrap();
        let text = String::from_utf8([ran.stdout, ran.stderr].concat()).unwrap();
        assert_has(&text, &["PASS: 27 compared"]);
        assert!(ran.status.success(), "{text}");
    }
}

/// These have no Lua version to compare with.
#[test]
fn the_suites_of_other_products_pass_on_the_bridge() {
    for product in [
        "basic_auth",
        "cors",
        "forward_auth",
        "jwt",
        "body_firewall",
        "bulk_redirects",
        "lists",
        "maintenance",
        "normalization",
        "responses",
        "rewrites",
    ] {
        let (folder, unused, origin) =
            (repository().join("flamingo-tests/products").join(product), Origin::new(), Port::reserve());
        let site = Site::stock(&unused, "")
            .option("target_variable = 'target'")
            .replace(&format!("server {} ", unused.address()), &format!("server {} ", origin.address))
            .replace("proxy_pass http://app;", "set $target ''; proxy_pass http://app$target;");
        for file in folder.join("site").read_dir().unwrap().map(Result::unwrap) {
            fs::copy(file.path(), site.path("").join(file.file_name())).unwrap();
        }
        site.write(
            "phasegate.toml",
            site.read("phasegate.toml").replace("127.0.0.1:3000", &origin.address.to_string()),
        );
        let nginx = site.start();
        let mut flamingo = Command::new(binary("FLAMINGO_BINARY", "flamingo"));
        flamingo.arg("run").arg(folder.join("suite.toml")).args(["--host", "shop.example"]);
        flamingo.arg(format!("--target=http://{}", nginx.site.port.address));
        let ran = flamingo.arg(format!("--origin={}", origin.address)).output().unwrap();
        assert!(
            ran.status.success(),
            "{product}: {}",
            String::from_utf8_lossy(&[ran.stdout, ran.stderr].concat())
        );
    }
}

fn binary(variable: &str, name: &str) -> PathBuf {
    let binary = chosen(variable).unwrap_or_else(|| own_library().parent().unwrap().with_file_name(name));
    assert!(
        binary.is_file(),
        "{name} is missing; build it with: cargo build -p phasegate -p phasegate-flamingo"
    );
    binary
}
