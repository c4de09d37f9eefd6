//! Normalization, from its TOML to the target that is forwarded or the redirect that is sent.

use phasegate_engine::kit::{Request, Test};
use phasegate_normalization::Normalization;

#[test]
fn each_key_changes_only_what_it_names() {
    for (key, sent, forwarded) in [
        ("normal_form = true", "//A/./%62;v=1/c%2fd%20e?x=%61", "/A/b/c/d%20e?x=%61"),
        ("merge_slashes = true", "//a///b%2Fc;v=1//?x=//", "/a/b%2Fc;v=1/?x=//"),
        ("trailing_slash = 'add'", "/a%2Fb?x", "/a%2Fb/?x"),
        ("trailing_slash = 'add'", "/v1.0/app.js", "/v1.0/app.js"),
        ("trailing_slash = 'remove'", "/a//b//", "/a//b"),
        ("trailing_slash = 'remove'", "/", "/"),
        ("lowercase = true", "/Caf%C3%A9%2FB?X=Y", "/caf%C3%A9%2Fb?X=Y"),
        ("lowercase = true", "/%41dmin/%2542", "/admin/%2542"),
        ("sort_query = true", "/?b=1&a=2&&%61=1&a-b&a=0", "/?a=2&%61=1&a=0&a-b&b=1"),
        ("drop_query = ['utm_*', 'id']", "/?utm_a=1&z=utm_b&%75tm_=2&id&idx=3&utm", "/?z=utm_b&idx=3&utm"),
        ("drop_query = ['*']", "//a?b=1", "//a"),
        ("lowercase = true\nwhen = 'ssl'", "/A", "/A"),
    ] {
        assert_eq!(Test::new::<Normalization>(key).get(sent).forwarded.unwrap().target, forwarded, "{key}");
    }
}

#[test]
fn a_redirect_names_the_new_spelling_on_the_same_site() {
    let mut test =
        Test::new::<Normalization>("action = 'redirect'\ntrailing_slash = 'remove'\ndrop_query = ['t']");
    for (sent, location) in [
        ("/a/?t=1&b=2", "/a?b=2"),
        ("//other.example/", "/other.example"),
        ("/\\other.example/", "/%5Cother.example"),
        ("//other.example?t", "/other.example"),
    ] {
        let outcome = test.get(sent);
        assert_eq!((outcome.status, outcome.header("location")), (308, Some(location)));
    }
    assert_eq!(test.send(Request::new("OPTIONS", "*")).forwarded.unwrap().target, "*");
}

#[test]
fn no_redirect_leaves_the_site_or_leads_to_another() {
    let pieces =
        "/ / \\ . .. ; % %25 %2F %5C %41 %2e %09 %ff A b é 4 F ? & = t".split(' ').collect::<Vec<_>>();
    let mut random = fastrand::Rng::with_seed(1);
    let mut redirects = 0;
    for _ in 0..60 {
        let flags = ["normal_form", "merge_slashes", "lowercase", "sort_query"]
            .map(|key| format!("{key} = {}\n", random.bool()));
        let slash = ["", "trailing_slash = 'add'", "trailing_slash = 'remove'"][random.usize(..3)];
        let config = format!("action = 'redirect'\ndrop_query = ['t']\n{}{slash}", flags.concat());
        let mut test = Test::new::<Normalization>(&config);
        for _ in 0..300 {
            let rest: String = (0..random.usize(..8)).map(|_| pieces[random.usize(..pieces.len())]).collect();
            let outcome = test.get(&format!("/{rest}"));
            assert_eq!(outcome.faults, [""; 0]);
            let Some(to) = outcome.header("location") else { continue };
            redirects += 1;
            assert!(to.starts_with('/') && !to[1..].starts_with(['/', '\\']), "/{rest} to {to}");
            assert_eq!(test.get(to).header("location"), None, "/{rest} to {to} under\n{config}");
        }
    }
    assert!(redirects > 5000, "{redirects}");
}

#[test]
fn a_setting_without_effect_is_refused() {
    for (config, words) in [
        ("lowercase = false", "changes nothing"),
        ("lowercase = true\nstatus = 301", "no effect"),
        ("lowercase = true\naction = 'redirect'\nstatus = 200", "not a redirect"),
        ("drop_query = ['*_id']", "its start and a star"),
    ] {
        let error = Test::try_new::<Normalization>(config).err().unwrap();
        assert!(error.contains(words), "{error}");
    }
}
