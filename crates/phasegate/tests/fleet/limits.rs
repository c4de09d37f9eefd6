//! Rate limits that are shared through Redis.

use std::io::Write;

use phasegate_testbed::{Authority, Origin, Proxy, eventually};
use rustix::process::Signal;

use crate::fleet::{rig::*, servers::Redis};

/// A zone named like its host.
fn limited(name: &str, rule: &str) -> String {
    format!(
        "[zones.{name}]\nhosts = ['{name}']\nupstream = 'app'\nmodules.rate_limit.rules = [{{ {rule} }}]\n"
    )
}

fn instances<const N: usize>(origin: &Origin, tables: &str) -> [Proxy; N] {
    let proxies = [(); N].map(|()| site(origin, tables).start());
    proxies.iter().for_each(|proxy| wait_for_metric(proxy, "phasegate_redis_instances", N as u64));
    proxies
}

fn passes(proxy: &Proxy, host: &str, requests: usize) -> usize {
    burst(&mut proxy.connect(), host, requests)
}

#[test]
fn instances_count_together_and_zones_apart_under_keys_that_expire_and_hide_the_client() {
    let (redis, origin) = (Redis::start("", None), Origin::saying("ok"));
    let rule = "requests = 6, per = '1h', by = ['ip.src', 'http.host']";
    let zones = [limited("a", rule), limited("b", rule), limited("own", &format!("{rule}, shared = false"))];
    let [one, two] = instances(&origin, &(redis.table() + &zones.concat()));
    assert_eq!(passes(&one, "a", 3), 3);
    redis.wait_for_total("a", 3);
    assert_eq!(passes(&two, "a", 10), 3);
    let key = redis.wait_for_total("a", 6);
    let refusal = one.connect().get("a", "/");
    let seconds: u64 = refusal.header("retry-after").unwrap().parse().unwrap();
    assert!((3000..=3600).contains(&seconds), "{seconds}");

    assert_eq!(passes(&two, "b", 2), 2);
    assert_ne!(redis.wait_for_total("b", 2)[12..], key[12..]);
    assert_eq!([passes(&one, "own", 10), passes(&two, "own", 10)], [6, 6]);
    assert!(key.len() == 12 + 32 && key[12..].bytes().all(|byte| byte.is_ascii_hexdigit()), "{key}");
    let keys = redis.cli(&["keys", "*"]);
    assert_eq!(keys.lines().count(), 5, "{keys}");
    for key in keys.lines() {
        assert!((1..=3_600_000).contains(&redis.cli(&["pttl", key]).parse::<i64>().unwrap()), "{key}");
    }
}

#[test]
fn bursts_at_three_instances_at_once_get_the_limit_and_at_most_a_tenth_more() {
    let (redis, origin) = (Redis::start("", None), Origin::saying("ok"));
    let limits = [1, 6, 20, 100];
    let zones = limits.map(|limit| limited(&format!("z{limit}"), &format!("requests = {limit}, per = '1h'")));
    let fleet: [Proxy; 3] = instances(&origin, &(redis.table() + &zones.concat()));
    for limit in limits {
        let request = format!("GET / HTTP/1.1\r\nHost: z{limit}\r\n\r\n");
        let mut clients: Vec<_> = fleet.iter().cycle().take(3 * limit).map(Proxy::connect).collect();
        clients.iter_mut().for_each(|client| client.stream().write_all(request.as_bytes()).unwrap());
        let passed =
            clients.iter_mut().map(|client| client.response().status()).filter(|&it| it == 200).count();
        assert!((limit..=limit + limit / 10).contains(&passed), "{passed} of {limit}");
    }
}

#[test]
fn counts_leave_a_shared_window_one_slot_at_a_time() {
    let (redis, origin) = (Redis::start("", None), Origin::saying("ok"));
    let zone = limited("a", "requests = 6, per = '1h'");
    let [first] = instances(&origin, &(redis.table() + &zone));
    assert_eq!(passes(&first, "a", 2), 2);
    let slots = redis.wait_for_total("a", 2).replace(":a:", ":slots/a:");
    drop(first);
    // A new instance knows only what Redis does. Moving the slots' ends back makes time pass for it.
    let age = "local record = cmsgpack.unpack(redis.call('GET', KEYS[1])) \
               for at = 3, #record, 2 do record[at] = record[at] - 40 * 60000 end \
               redis.call('SET', KEYS[1], cmsgpack.pack(record), 'KEEPTTL')";
    for expected in [4, 2, 4] {
        assert_eq!(redis.cli(&["eval", age, "1", &slots]), "");
        let proxy = site(&origin, &(redis.table() + &zone)).start();
        assert_eq!(passes(&proxy, "a", 10), expected);
    }
}

#[test]
fn what_an_instance_of_release_0_1_adds_to_the_total_counts_once() {
    let (redis, origin) = (Redis::start("", None), Origin::saying("ok"));
    let [proxy] = instances(&origin, &(redis.table() + &limited("a", "requests = 9, per = '1h'")));
    assert_eq!(passes(&proxy, "a", 2), 2);
    redis.cli(&["incrby", &redis.wait_for_total("a", 2), "4"]);
    assert_eq!(passes(&proxy, "a", 9), 3);
    redis.wait_for_total("a", 9);
}

#[test]
fn a_shared_window_ends() {
    let (redis, origin) = (Redis::start("", None), Origin::saying("ok"));
    let [proxy] = instances(&origin, &(redis.table() + &limited("a", "requests = 2, per = '300ms'")));
    for _ in 0..2 {
        eventually("the limit is reached", || (passes(&proxy, "a", 5) < 5).then_some(()));
        eventually("the window has ended", || (passes(&proxy, "a", 1) == 1).then_some(()));
    }
    eventually("the key has expired", || redis.cli(&["keys", "phasegate:a:*"]).is_empty().then_some(()));
}

#[test]
fn limits_are_local_while_redis_is_down_and_refill_it_when_it_returns_empty() {
    let (mut redis, origin) = (Redis::start("", None), Origin::saying("ok"));
    let rule = "requests = 100, per = '1h'";
    let [one, two] = instances(&origin, &(redis.table() + &limited("a", rule) + &limited("b", rule)));
    assert_eq!(passes(&one, "a", 20), 20);
    redis.wait_for_total("a", 20);

    redis.0.kill();
    [&one, &two].into_iter().for_each(|proxy| wait_for_metric(proxy, "phasegate_redis_up", 0));
    assert!(succeed(&one, "status").contains("Redis: cannot use 127.0.0.1:"));
    assert_eq!([passes(&one, "a", 50), passes(&two, "a", 10)], [50, 10]);
    assert_eq!(passes(&one, "b", 150), 100);

    redis.0.start();
    redis.wait_for_total("b", 100);
    // Whichever instance is first, the 20 from before and the 50 after them are in it.
    let key = redis.cli(&["keys", "phasegate:a:*"]);
    wait_for_metric(&two, "phasegate_redis_instances", 2);
    eventually("the counts are back", || {
        let total = redis.cli(&["get", &key]).parse::<u64>().ok();
        total.filter(|total| (70..=80).contains(total))
    });
    assert!(one.metric("phasegate_redis_failures_total") >= 1.0);
}

#[test]
fn a_frozen_redis_holds_up_a_request_for_the_timeout_and_none_far_from_its_limit() {
    let (redis, origin) = (Redis::start("", None), Origin::saying("ok"));
    let zones =
        limited("small", "requests = 9, per = '1h'") + &limited("large", "requests = 9000, per = '1h'");
    let patient = site(&origin, &(redis.table().replace("20s", "1h") + &zones)).start();
    let hasty = site(&origin, &(redis.table().replace("20s", "1s") + &zones)).start();
    [&patient, &hasty].into_iter().for_each(|proxy| wait_for_metric(proxy, "phasegate_redis_instances", 2));

    redis.0.signal(Signal::STOP);
    assert_eq!(passes(&patient, "large", 150), 150);
    assert_eq!(passes(&hasty, "small", 20), 9);
    wait_for_metric(&hasty, "phasegate_redis_up", 0);
    redis.0.signal(Signal::CONT);
    redis.wait_for_total("large", 150);
}

#[test]
fn counts_outlive_a_restart_while_redis_is_down() {
    let (mut redis, origin) = (Redis::start("", None), Origin::saying("ok"));
    let [proxy] = instances(&origin, &(redis.table() + &limited("a", "requests = 10, per = '1h'")));
    assert_eq!(passes(&proxy, "a", 7), 7);
    redis.0.kill();
    succeed(&proxy, "restart");
    assert_eq!(passes(&proxy, "a", 7), 3);
}

#[test]
fn tls_and_a_password_that_a_reload_corrects() {
    let (authority, origin) = (Authority::new("fleet"), Origin::saying("ok"));
    let users = "--requirepass top --user edge on >s3cret ~phasegate:* +select +eval +time +zadd +zcard \
                 +zremrangebyscore +expire +incrby +pttl +set";
    let (redis, own) = (Redis::start(users, Some(&authority)), authority.issue(&["proxy"]));
    let table = format!(
        "[redis]\nurl = 'rediss://edge@127.0.0.1:{}/3'\npassword_file = 'password'\ntimeout = '20s'\n\
         tls = {{ ca = 'ca.pem', cert = 'own.pem', key = 'own.key' }}",
        redis.0.port
    );
    let site = site(&origin, &format!("{table}\n{}", limited("a", "requests = 3, per = '1h'")));
    site.write("ca.pem", authority.pem()).write("own.pem", own.cert).write("own.key", own.key);
    site.write("password", "wrong");
    let proxy = site.start();
    assert!(proxy.wait_for_log("cannot use Redis").to_lowercase().contains("password"));
    proxy.write("password", "s3cret\n");
    succeed(&proxy, "reload");
    wait_for_metric(&proxy, "phasegate_redis_up", 1);

    // This user may not GET.
    let failures = proxy.metric("phasegate_redis_failures_total");
    assert_eq!(passes(&proxy, "a", 5), 3);
    assert_eq!(proxy.metric("phasegate_redis_failures_total"), failures);
}

#[test]
fn a_secret_changes_the_keys() {
    let (redis, origin) = (Redis::start("", None), Origin::saying("ok"));
    let tables =
        format!("{}secret_file = 'secret'\n{}", redis.table(), limited("a", "requests = 9, per = '1h'"));
    let _proxies = ["one", "two", "two\r\n"].map(|secret| {
        let site = site(&origin, &tables);
        site.write("secret", secret);
        let proxy = site.start();
        assert_eq!(passes(&proxy, "a", 1), 1);
        proxy
    });
    eventually("there are two counters", || {
        let keys = redis.cli(&["keys", "phasegate:a:*"]);
        let mut totals: Vec<_> = keys.lines().map(|key| redis.cli(&["get", key])).collect();
        totals.sort();
        (totals == ["1", "2"]).then_some(())
    });
}

#[test]
fn a_cluster_is_refused_by_name() {
    let bus = crate::fleet::servers::free_port();
    let redis = Redis::start(&format!("--cluster-enabled yes --cluster-port {bus}"), None);
    site(&Origin::new(), &redis.table()).start().wait_for_log("Redis Cluster is not supported");
}
