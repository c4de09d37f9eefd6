//! The tier on disk: what it keeps, its size, purges, and its troubles.

use std::{fs, os::unix::fs::PermissionsExt, process::Command};

use phasegate_testbed::{Origin, eventually, program};

use crate::{binary, cache::rig::*};

#[test]
fn responses_outlast_a_crash_and_stay_apart_by_variant() {
    let mut rig = Rig::new(DISK, |request, number| {
        let length = if request.target() == "/large" { 90_000 } else { 10 };
        reply(200, &format!("{FRESH}Vary: X-Lang\r\n"), film(number, length))
    });
    let asked = [("/", "de"), ("/", "en"), ("/", "fr"), ("/large", "de")];
    let sweep =
        |rig: &Rig| asked.map(|(target, lang)| rig.get(target, &format!("X-Lang: {lang}\r\n")).text());
    let before = sweep(&rig);
    wait_for_files(&rig.proxy, 6);
    rig.proxy.crash_and_start_again();
    assert!(sweep(&rig) == before);
    assert_eq!(rig.seen().len(), 4);
    assert!(rig.get("/", "X-Lang: it\r\n").text().starts_with("5 "));
}

#[test]
fn what_is_private_reaches_no_file_and_no_other_user_can_read_the_rest() {
    let rig = Rig::new(DISK, |request, _| match request.target() {
        "/private" => reply(200, "Cache-Control: private, max-age=600\r\n", film("secret", 300_000)),
        "/cookie" => ranged(request, "v", &format!("{FRESH}Set-Cookie: a=b\r\n"), &film("secret", 300_000)),
        _ => reply(200, FRESH, "open"),
    });
    for (target, headers) in [
        ("/private", ""),
        ("/cookie", ""),
        ("/cookie", "Range: bytes=0-9\r\n"),
        ("/", "Authorization: Basic eA==\r\n"),
        ("/", ""),
    ] {
        rig.get(target, headers);
    }
    succeed(&rig.proxy, "stop", &[]);
    let [file] = &stored_files(&rig.proxy)[..] else { panic!("{:?}", stored_files(&rig.proxy)) };
    assert!(fs::read(file).unwrap().starts_with(b"open"));
    assert_eq!(file.metadata().unwrap().permissions().mode() & 0o077, 0);
}

#[test]
fn it_holds_more_than_memory_within_its_size_and_spares_a_quiet_zone() {
    let keys = "size = '1MiB'\ndisk_size = '4MiB'\n[zones.quiet]\nhosts = ['quiet']\nupstream = 'app'\nmodules.cache = {}";
    let mut rig = Rig::new(&format!("{DISK}{keys}"), |_, number| reply(200, FRESH, film(number, 50_000)));
    let mut client = rig.proxy.connect();
    client.get("quiet", "/");
    (0..200).for_each(|number| _ = client.get("a", &format!("/{number}")));
    eventually("all are written", || (disk_events(&rig.proxy, "write") == 201.0).then_some(()));
    let on_disk: u64 = stored_files(&rig.proxy).iter().map(|file| file.metadata().unwrap().len()).sum();
    assert!((3_500_000..=4 << 20).contains(&on_disk), "{on_disk}");
    assert!(disk_events(&rig.proxy, "eviction") > 100.0);

    rig.proxy.crash_and_start_again();
    let mut client = rig.proxy.connect();
    assert_eq!(status(&client.get("quiet", "/")), "phasegate; hit");
    (140..200).for_each(|number| _ = client.get("a", &format!("/{number}")));
    assert_eq!(rig.seen().len(), 201);

    let smaller = config(&rig.origin, &format!("{DISK}{}", keys.replace("4MiB", "1MiB")));
    rig.proxy.write("phasegate.toml", smaller);
    succeed(&rig.proxy, "reload", &[]);
    eventually("it has shrunk", || (stored_files(&rig.proxy).len() < 20).then_some(()));
}

#[test]
fn a_stale_response_on_disk_is_revalidated_or_stands_in_for_an_error() {
    let stale = "Cache-Control: max-age=60, stale-if-error=600\r\nAge: 100\r\nETag: \"a\"\r\n";
    let mut rig = Rig::new(DISK, move |_, number| match number {
        1 => reply(200, stale, "kept"),
        2 => reply(503, "", ""),
        _ => format!("HTTP/1.1 304 X\r\n{FRESH}\r\n"),
    });
    rig.get("/", "");
    wait_for_files(&rig.proxy, 1);
    for how in ["stale-if-error", "fwd-status=304"] {
        rig.proxy.crash_and_start_again();
        let answer = rig.get("/", "");
        assert!(answer.text() == "kept" && status(&answer).contains(how), "{}", answer.head);
    }
}

#[test]
fn a_damaged_or_cut_file_is_a_miss() {
    let damages: [fn(&std::path::Path); 4] = [
        |file| flip_a_bit(file).unwrap(),
        |file| fs::write(file, &fs::read(file).unwrap()[..500]).unwrap(),
        |file| fs::write(file, "").unwrap(),
        |file| fs::write(file, [fs::read(file).unwrap(), b"more".into()].concat()).unwrap(),
    ];
    let mut rig = Rig::new(DISK, |_, number| reply(200, FRESH, film(number, 1000)));
    rig.get("/", "");
    for (round, damage) in damages.into_iter().enumerate() {
        succeed(&rig.proxy, "stop", &[]);
        damage(&stored_files(&rig.proxy)[0]);
        rig.proxy.crash_and_start_again();
        assert_eq!(rig.get("/", "").text(), film(round + 2, 1000));
        assert_eq!(disk_events(&rig.proxy, "damaged"), 1.0);
        rig.proxy.wait_for_log("is damaged, and counts as a miss");
    }
}

#[test]
fn a_file_under_the_name_of_another_is_a_miss() {
    let mut rig = Rig::counting(DISK, FRESH);
    ["/a", "/b"].into_iter().for_each(|target| _ = rig.get(target, ""));
    succeed(&rig.proxy, "stop", &[]);
    let files = stored_files(&rig.proxy);
    let contents = [1, 0].map(|other| fs::read(&files[other]).unwrap());
    files.iter().zip(contents).for_each(|(file, contents)| fs::write(file, contents).unwrap());
    rig.proxy.crash_and_start_again();
    assert_eq!(["/a", "/b"].map(|target| rig.get(target, "").text()), ["3", "4"]);
}

#[test]
fn each_kind_of_purge_finds_what_is_only_on_disk_and_holds_after_a_crash() {
    let mut rig = Rig::new(&format!("key = {{ query = 'sorted' }}\n{DISK}"), |request, number| {
        reply(200, &format!("{FRESH}Cache-Tag: {}\r\n", &request.target()[1..2]), number)
    });
    let targets = ["/a?x=1&y=2", "/b/1", "/b/2", "/c", "/d"];
    let missed = |rig: &Rig| {
        targets
            .into_iter()
            .filter(|target| status(&rig.get(target, "")) != "phasegate; hit")
            .collect::<Vec<_>>()
    };
    missed(&rig);
    for (line, gone) in [
        ("http://a/%61?y=2&x=1", &targets[..1]),
        ("--prefix http://a/b/", &targets[1..3]),
        ("--zone shop --tag c", &targets[3..4]),
        ("--zone shop --all", &targets[..]),
    ] {
        wait_for_files(&rig.proxy, 5);
        let copies: Vec<_> =
            stored_files(&rig.proxy).into_iter().map(|file| (fs::read(&file).unwrap(), file)).collect();
        rig.proxy.crash_and_start_again();
        let said = succeed(&rig.proxy, "purge", &line.split(' ').collect::<Vec<_>>());
        assert!(said.starts_with(&format!("purged {} ", gone.len())), "{line}: {said}");
        assert_eq!(stored_files(&rig.proxy).len(), 5 - gone.len());

        // As if the crash had come before the files were removed.
        rig.proxy.crash();
        copies.iter().for_each(|(contents, file)| fs::write(file, contents).unwrap());
        rig.proxy.crash_and_start_again();
        assert_eq!(missed(&rig), gone, "{line}");
        succeed(&rig.proxy, "stop", &[]);
        rig.proxy.crash_and_start_again();
    }
}

#[test]
fn without_its_ledger_of_purges_it_starts_empty() {
    let damages: [fn(&std::path::Path); 2] =
        [|file| flip_a_bit(file).unwrap(), |file| fs::remove_file(file).unwrap()];
    let mut rig = Rig::counting(DISK, FRESH);
    rig.get("/", "");
    for (round, damage) in damages.into_iter().enumerate() {
        succeed(&rig.proxy, "stop", &[]);
        let old = stored_files(&rig.proxy);
        damage(&rig.proxy.path("cache/phasegate-v1/ledger"));
        rig.proxy.crash_and_start_again();
        assert_eq!(rig.get("/", "").text(), (round + 2).to_string());
        eventually("the old file is removed", || (!old[0].exists()).then_some(()));
    }
}

#[test]
fn an_unsafe_request_clears_the_disk_whichever_way_the_query_is_keyed() {
    let mut rig = Rig::counting(&format!("key = {{ ignore_params = ['utm'] }}\n{DISK}"), FRESH);
    rig.get("/p?id=1", "");
    succeed(&rig.proxy, "stop", &[]);
    rig.proxy.crash_and_start_again();
    wait_for_files(&rig.proxy, 1);
    rig.proxy.connect().send("DELETE /p?id=1&utm=x HTTP/1.1\r\nHost: a\r\n\r\n").response();
    assert_eq!(rig.get("/p?id=1", "").text(), "3");
}

#[test]
fn a_disk_that_takes_no_file_leaves_memory_and_large_downloads_working() {
    let origin = Origin::new().answering(|request| {
        let length = if request.target() == "/large" { 500_000 } else { 20_000 };
        ranged(request, "v", FRESH, &film("v", length))
    });
    let site = site(&config(&origin, DISK));
    // Writes fail beyond 4 KiB, as they would on a full disk.
    let mut command = Command::new(program("env", "apt-get install coreutils"));
    command.arg("--ignore-signal=XFSZ").arg(program("prlimit", "apt-get install util-linux"));
    command.arg("--fsize=4096").arg(binary()).args(["run", "-c"]).arg(site.path("phasegate.toml"));
    let proxy = site.start_with(command);
    for _ in 0..2 {
        assert!(ask(&proxy, "/large", "").response().text() == film("v", 500_000));
        ask(&proxy, "/", "").response();
    }
    assert_eq!(status(&ask(&proxy, "/", "").response()), "phasegate; hit");
    proxy.wait_for_log("cannot write a file");
    assert!(disk_events(&proxy, "failed") >= 1.0);
    assert_eq!(succeed(&proxy, "purge", &["http://a/"]), "purged 1 response\n");
}

#[test]
fn a_folder_that_another_proxy_uses_is_left_to_it() {
    let first = Rig::counting(DISK, FRESH);
    first.get("/", "");
    let second = Rig::counting(&format!("[cache]\nfolder = {:?}", first.proxy.path("cache")), FRESH);
    assert_eq!(["/x", "/x"].map(|target| second.get(target, "").text()), ["1", "1"]);
    let purge = second.proxy.cli("purge", &["http://a/x"]);
    assert!(purge.code == 1 && purge.stderr.contains("may not outlast this process"), "{purge:?}");
    assert_eq!(second.get("/x", "").text(), "2");
    second.proxy.wait_for_log("another process is using it");
    assert_eq!(stored_files(&first.proxy).len(), 1);
}

#[test]
fn a_folder_that_is_deleted_is_made_anew_and_other_files_are_left_alone() {
    let rig = Rig::counting(DISK, FRESH);
    rig.proxy.write("cache/0/other", "another program's");
    rig.get("/", "");
    wait_for_files(&rig.proxy, 1);
    fs::remove_dir_all(rig.proxy.path("cache/phasegate-v1")).unwrap();
    let mut number = 0;
    eventually("a file is written again", || {
        number += 1;
        rig.get(&format!("/{number}"), "");
        stored_files(&rig.proxy).pop()
    });
    assert!(rig.proxy.path("cache/0/other").exists());
}

#[test]
fn only_a_restart_changes_the_folder() {
    let rig = Rig::counting("", FRESH);
    rig.get("/", "");
    rig.proxy.write("phasegate.toml", config(&rig.origin, DISK));
    assert!(rig.proxy.cli("reload", &[]).stderr.contains("a reload cannot change cache.folder"));
    succeed(&rig.proxy, "restart", &[]);
    assert_eq!(["/", "/new"].map(|target| rig.get(target, "").text()), ["1", "2"]);
    wait_for_files(&rig.proxy, 1);
}
