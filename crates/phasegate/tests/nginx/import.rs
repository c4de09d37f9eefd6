//! `import`: its report, the two configs that it writes, and the examples of the guides.

use phasegate_testbed::{Ran, Site};

use crate::binary;

fn site(files: &[(&str, &str)]) -> Site {
    let site = Site::new(binary(), "");
    files.iter().for_each(|(name, text)| _ = site.write(name, text));
    site
}

/// Each `console` block runs beside the `nginx` and `toml` blocks before it, as `nginx.conf` and `phasegate.toml`.
#[test]
fn the_guides_show_what_the_commands_print() {
    for page in
        [include_str!("../../../../docs/guides/import.md"), include_str!("../../../../docs/guides/nginx.md")]
    {
        let site = site(&[]);
        let transcript = |line: &str| {
            let (command, file) = line.split_once(" > ").unwrap_or((line, ""));
            let Ran { stdout, stderr, .. } = match command.strip_prefix("cat ") {
                Some(name) => {
                    let stdout = std::fs::read_to_string(site.path(name)).unwrap();
                    Ran { code: 0, stdout, stderr: String::new() }
                }
                None => site.run(command.strip_prefix("phasegate ").unwrap()),
            };
            if !file.is_empty() {
                site.write(file, &stdout);
            }
            let printed = format!("$ {line}\n{stderr}{}", if file.is_empty() { &stdout } else { "" });
            printed.replace(site.path("").to_str().unwrap(), "/etc/nginx/")
        };
        for (language, text) in page.split("```").skip(1).step_by(2).map(|it| it.split_once('\n').unwrap()) {
            let commands = text.lines().filter_map(|line| line.strip_prefix("$ "));
            match language {
                "nginx" => _ = site.write("nginx.conf", text),
                "toml" => _ = site.write("phasegate.toml", text),
                "console" => assert_eq!(commands.map(transcript).collect::<String>(), text),
                _ => {}
            }
        }
    }
}

#[test]
fn a_file_with_a_bom_and_crlf_reads_like_a_clean_one() {
    let text = "http {\nserver {\nlocation / {\ngunzip on;\n}\n}\n}\n";
    let report = |text: &str| site(&[("nginx.conf", text)]).run("import nginx.conf").stderr;
    assert!(report(text).contains("nginx.conf:4: gunzip on"));
    assert_eq!(report(&format!("\u{feff}{}", text.replace('\n', "\r\n"))), report(text));
}

#[test]
fn a_fragment_and_a_dump_are_refused() {
    let dump = "nginx: the configuration file /etc/nginx/nginx.conf syntax is ok\n\
        # configuration file /etc/nginx/nginx.conf:\nhttp {}";
    for (text, message) in [("server { return 204; }", "nginx.conf:1"), (dump, "`nginx -T`")] {
        let ran = site(&[("nginx.conf", text)]).run("import nginx.conf");
        assert!(ran.code == 1 && ran.stdout.is_empty() && ran.stderr.contains(message), "{ran}");
    }
}

#[test]
fn an_access_log_ranks_what_stays() {
    let config = "http { server { location /a { gunzip on; }\nlocation /b { gunzip on; }\nlocation / { return 204; } } }";
    let line = |path| {
        format!("192.0.2.1 - - [01/May/2025:10:00:00 +0000] \"GET {path} HTTP/1.1\" 200 5 \"-\" \"curl\"\n")
    };
    let json = "{\"host\":\"x\",\"method\":\"GET\",\"target\":\"/b\"}\nnonsense\n";
    let log = ["/a", "/b/1", "/c", "/c?d"].map(line).concat() + json;
    let run = |log| site(&[("nginx.conf", config), ("log", log)]).run("import nginx.conf --access-log log");
    let report = run(&log).stderr;
    assert!(report.contains("would serve 40.0% of the log's 5 requests"), "{report}");
    assert!(report.find("40.0%  nginx.conf:2").unwrap() < report.find("20.0%  nginx.conf:1").unwrap());
    assert!(report.contains("not understood: 1."));
    assert_eq!(run("nonsense").code, 1);
}

#[test]
fn the_copy_for_nginx_replaces_only_an_earlier_copy() {
    let text = "http { server { listen 80; gunzip on; } }";
    let site = site(&[("nginx.conf", text)]);
    let write = |name| site.run(&format!("import nginx.conf --write-nginx {name}")).code;
    assert_eq!(["behind.conf", "behind.conf", "nginx.conf"].map(write), [0, 0, 2]);
    assert_eq!(std::fs::read_to_string(site.path("nginx.conf")).unwrap(), text);
}

#[test]
fn what_version_0_1_wrote_still_loads() {
    let checked = Site::new(binary(), include_str!("imported-by-0.1.toml")).cli("check", &[]);
    assert_eq!(checked.code, 0, "{checked}");
}
