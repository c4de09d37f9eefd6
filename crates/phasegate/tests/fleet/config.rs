//! Mistakes in `[etcd]` and `[redis]`.

use phasegate_testbed::Origin;

use crate::fleet::rig::site;

#[test]
fn each_mistake_is_named_with_its_line() {
    let etcd = |keys: &str| format!("[etcd]\nendpoints = ['http://etcd.invalid']\n{keys}");
    let redis = |keys: &str| format!("[redis]\nurl = 'redis://redis.invalid'\n{keys}");
    for (table, expected) in [
        ("[etcd]\nendpoints = []".into(), "from 1 to 16 endpoints"),
        ("[etcd]\nendpoints = ['http://a.invalid/v3']".into(), "has no path"),
        ("[etcd]\nendpoints = ['http://a.invalid', 'https://b.invalid']".into(), "for all endpoints"),
        (etcd("prefx = 'a'"), "did you mean \"prefix\""),
        (etcd("purge_prefix = '/phasegate/'"), "overlaps with the zones' prefix"),
        (etcd("prefix = ''"), "from 1 to 256 bytes"),
        (etcd("tls = { verify = false }"), "tls has no use"),
        (etcd("user = 'edge'"), "needs a password_file"),
        (etcd("password_file = 'empty'"), "needs a user"),
        (etcd("user = 'edge'\npassword_file = 'absent'"), "cannot read"),
        ("[redis]\nurl = 'redis.invalid:6379'".into(), "write it like"),
        ("[redis]\nurl = 'rediss://redis.invalid/#insecure'".into(), "write it like"),
        ("[redis]\nurl = 'redis://:pass@redis.invalid'".into(), "in a password_file"),
        ("[redis]\nurl = 'redis://edge@redis.invalid'".into(), "needs a password_file"),
        (redis("password_file = 'empty'"), "the file is empty"),
        (redis("secret_file = 'binary'"), "is not text"),
        (redis("sync_interval = '0s'"), "cannot be zero"),
        (redis("sync_interval = '2s'"), "at most"),
        (redis("burst = 0"), "from 1 to"),
    ] {
        let site = site(&Origin::new(), &table);
        let ran = site.write("empty", " \n").write("binary", b"s3cret\xff").cli("check", &[]);
        assert!(ran.code == 1 && ran.stderr.contains(expected), "{table}\n{ran:?}");
        assert!(ran.stderr.contains("phasegate.toml:") && !ran.stderr.contains("s3cret"), "{ran:?}");
    }
}

#[test]
fn check_contacts_neither_service_and_writes_nothing() {
    let service = Origin::new();
    let tables =
        format!("[etcd]\nendpoints = ['{}']\n[redis]\nurl = 'redis://{}'", service.url(), service.address());
    let site = site(&Origin::new(), &tables);
    assert_eq!(site.cli("check", &["--strict"]).stdout, "phasegate.toml: valid, 0 zones\n");
    assert!(!service.has_waiting_connection() && !site.path("phasegate.state").exists());
}
