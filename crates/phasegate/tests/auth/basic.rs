use phasegate::{
    kit::{Outcome, Request, Test},
    modules::BasicAuth,
};

use crate::auth::rig::*;

fn with_file(keys: &str, file: &str) -> Test {
    let config = format!("[[rules]]\nusers_file = 'file'\n{keys}");
    Test::try_with_files::<BasicAuth>(&config, &[("file", file.as_bytes())]).unwrap()
}

fn log_in(test: &mut Test, name: &str, password: &str) -> Outcome {
    test.send(Request::get("/").header("authorization", basic(name, password)))
}

#[test]
fn every_kind_of_hash_takes_its_password_and_no_other() {
    // The lengths lie around those of the digests.
    let long = [16, 17, 32, 33, 64, 65, 200].map(|length| "0123456789".repeat(20)[..length].to_owned());
    for flags in ["-B -C 4", "-m", "-s", "-2", "-5", "-2 -r 1000", "-5 -r 1234"] {
        for password in ["", "x", "pä:ss wörd"].into_iter().chain(long.iter().map(String::as_str)) {
            let mut test = with_file("", &format!("ada:{}\n", htpasswd(flags, password)));
            assert_eq!(log_in(&mut test, "ada", password).status, 200, "{flags} {password:?}");
            assert_eq!(log_in(&mut test, "ada", &format!("y{password}")).status, 401, "{flags} {password:?}");
            assert_eq!(log_in(&mut test, "Ada", password).status, 401, "{flags} {password:?}");
        }
    }
}

#[test]
fn a_password_does_not_repeat_after_a_nul() {
    let mut test = with_file("", &format!("ada:{}", htpasswd("-B -C 4", "a")));
    assert_eq!(log_in(&mut test, "ada", "a\0a").status, 401);
}

#[test]
fn every_refusal_looks_the_same_and_only_the_log_tells_why() {
    let mut test = with_file(r#"realm = 'The "back" room'"#, &format!("ada:{}", htpasswd("-s", "sesame")));
    let (right, wrong, unknown) = (basic("ada", "sesame"), basic("ada", "barley"), basic("sesame", "sesame"));
    let cases: [(&[&str], _); 7] = [
        (&[], None),
        (&[&wrong], Some("wrong password for ada")),
        (&[&unknown], Some("unknown user")),
        (&["Basic !!"], Some("malformed")),
        (&["Basic YWRh"], Some("malformed")),
        (&[&right.replace("Basic", "Bearer")], Some("malformed")),
        (&[&right, &wrong], Some("malformed")),
    ];
    for (lines, reason) in cases {
        let outcome =
            test.send(lines.iter().fold(Request::get("/"), |it, line| it.header("authorization", line)));
        assert_eq!((outcome.status, &*outcome.body), (401, "401 Unauthorized\n"), "{lines:?}");
        assert_eq!(
            outcome.header("www-authenticate"),
            Some(r#"Basic realm="The \"back\" room", charset="UTF-8""#)
        );
        assert_eq!(outcome.log_fields.first().map(|(_, reason)| &**reason), reason);
    }
    let outcome = test.send(Request::get("/").header("authorization", right.replace("Basic", "bASIC ")));
    assert_eq!((outcome.status, outcome.log_fields), (200, vec![("basic_auth.user".into(), "ada".into())]));
}

#[test]
fn a_file_reads_the_same_as_people_save_it() {
    let (one, two) = (htpasswd("-m", "one"), htpasswd("-s", "two"));
    let mut test =
        with_file("", &format!("\u{feff}ada:{one}\r\n\r\n# left in May\r  zoë : {two}:a comment  "));
    assert_eq!([log_in(&mut test, "ada", "one").status, log_in(&mut test, "zoë", "two").status], [200, 200]);
    assert_eq!(log_in(&mut with_file("", "# nobody\n"), "ada", "one").status, 401);
}

#[test]
fn a_line_that_could_never_match_is_an_error_that_does_not_show_it() {
    let (good, bcrypt) = (htpasswd("-s", "x"), htpasswd("-B -C 4", "x"));
    for (line, message) in [
        (format!("bo:{}", htpasswd("-d", "sesame")), "not a bcrypt, apr1"),
        ("bo:sesame".into(), "not a bcrypt, apr1"),
        ("bo:{PLAIN}sesame".into(), "not a bcrypt, apr1"),
        ("sesame".into(), "expected NAME:HASH"),
        (format!("bo:{}", &bcrypt[..59]), "damaged"),
        (format!("bo:{}", bcrypt.replace("$04$", "$15$")), "cost must be from 4 to 14"),
        (format!("bo:{}", htpasswd("-5 -r 1000", "x").replace("=1000", "=1000001")), "rounds must be"),
        (format!("ada:{good}"), "given twice"),
        (format!(":{good}"), "a user's name"),
    ] {
        let error = refusal::<BasicAuth>("users_file = 'file'", &format!("ada:{good}\n\n{line}\n"));
        assert_has(&error, "file:3: ");
        assert_has(&error, message);
        assert!(!error.contains("sesame"), "{error}");
    }
    assert_has(&refusal::<BasicAuth>("realm = 'x'", ""), "has no users");
    assert_has(&refusal::<BasicAuth>("users = {}\nuser_header = 'Cookie'", ""), "the client's to send");
}

#[test]
fn a_remembered_password_ends_with_its_hash() {
    let rule = |password| format!("users = {{ ada = '{}' }}", htpasswd("-B -C 4", password));
    let (old, new) = (rule("old"), rule("new"));
    let (proxy, _origin) =
        start(&format!("[[zones.shop.modules.basic_auth.rules]]\nuser_header = 'X-User'\n{old}"));
    let statuses =
        || ["old", "new", "old", "new"].map(|password| ask(&proxy, &basic("ada", password)).status());
    assert_eq!(statuses(), [200, 401, 200, 401]);
    assert_eq!(ask(&proxy, &basic("bo", "old")).status(), 401);

    let config = std::fs::read_to_string(proxy.path("phasegate.toml")).unwrap();
    assert_eq!(proxy.write("phasegate.toml", config.replace(&old, &new)).cli("reload", &[]).code, 0);
    assert_eq!(statuses(), [401, 200, 401, 200]);
    assert_eq!(ask(&proxy, &basic("ada", "new")).text(), "ada");
}
