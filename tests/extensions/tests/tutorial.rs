//! Follows `docs/guides/tutorial.md`: writes its files, runs its commands, and holds them to the output shown.

use std::{
    fs,
    path::{Path, PathBuf},
    process::Command,
};

use phasegate_testbed::{Origin, Proxy, Site, program};
use tempfile::TempDir;

#[test]
fn the_tutorial_works_as_written() {
    program("curl", "apt-get install curl");
    let mut reader = Reader::new();
    let page = fs::read_to_string(reader.checkout.join("docs/guides/tutorial.md")).unwrap();
    for block in page.split("```").skip(1).step_by(2) {
        match block.split_once('\n').unwrap() {
            ("console", session) => {
                format!("\n{session}").split("\n$ ").skip(1).for_each(|step| reader.run(step))
            }
            ("rust" | "toml", file) => reader.write(file),
            (language, _) => panic!("nothing runs a {language:?} block"),
        }
    }
    assert!(reader.proxy.is_some(), "the tutorial never started its proxy");
}

/// Does as the page says, but with free ports, this checkout, and what the workspace has already built.
struct Reader {
    proxy: Option<Proxy>,
    origin: Origin,
    dir: TempDir,
    checkout: PathBuf,
}

impl Reader {
    fn new() -> Self {
        let checkout = Path::new(env!("CARGO_MANIFEST_DIR")).join("../..").canonicalize().unwrap();
        let dir = TempDir::new().unwrap();
        fs::copy(checkout.join("Cargo.lock"), dir.path().join("Cargo.lock")).unwrap();
        let manifest = fs::read_to_string(checkout.join("Cargo.toml")).unwrap();
        let profiles = &manifest[manifest.find("[profile.").unwrap()..];
        fs::create_dir(dir.path().join(".cargo")).unwrap();
        fs::write(dir.path().join(".cargo/config.toml"), profiles).unwrap();
        Self { proxy: None, origin: Origin::saying("hello from the app\n"), dir, checkout }
    }

    /// The first line is a comment with the file's name.
    fn write(&self, file: &str) {
        let path = self.dir.path().join(file.lines().next().unwrap().trim_start_matches(['#', '/', ' ']));
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, self.localize(file)).unwrap();
    }

    /// The lines after the command must be in its output, in order. One that ends in `...` is a start.
    fn run(&mut self, step: &str) {
        let mut lines = step.lines();
        let line = self.localize(lines.next().unwrap());
        if line.contains(" run -c ") {
            let site = Site::new(target_dir().join("debug/my-proxy"), "");
            self.proxy = Some(site.start_with(self.shell(&format!("exec {line}"))));
            return;
        }
        let output = self.shell(&format!("{line} 2>&1")).output().unwrap();
        let text = String::from_utf8_lossy(&output.stdout);
        assert!(output.status.success(), "$ {line}\n{text}");
        let mut actual = text.lines();
        for shown in lines {
            let fits =
                |line: &str| shown.strip_suffix("...").map_or(line == shown, |start| line.starts_with(start));
            assert!(actual.any(fits), "$ {line}\n{text}\nlacks: {shown}");
        }
    }

    fn localize(&self, text: &str) -> String {
        let listener =
            self.proxy.as_ref().map_or("127.0.0.1:0".into(), |proxy| proxy.address("http").to_string());
        text.replace("../phasegate", self.checkout.to_str().unwrap())
            .replace("target/debug/", &format!("{}/debug/", target_dir().display()))
            .replace("127.0.0.1:8080", &listener)
            .replace("http://127.0.0.1:3000", &self.origin.url())
    }

    fn shell(&self, line: &str) -> Command {
        let mut command = Command::new("sh");
        command.args(["-c", line]).current_dir(self.dir.path());
        // Cargo gives these to a test. Build scripts that watch them would run again, at great cost.
        let is_for_this_test =
            |name: &str| name.starts_with("CARGO_PKG_") || name.starts_with("CARGO_MANIFEST_");
        for (name, _) in std::env::vars_os().filter(|(name, _)| is_for_this_test(&name.to_string_lossy())) {
            command.env_remove(name);
        }
        command.env("CARGO_TARGET_DIR", target_dir()).env("CARGO_NET_OFFLINE", "true");
        command.env("CARGO_TERM_COLOR", "never").env("no_proxy", "*");
        command
    }
}

fn target_dir() -> &'static Path {
    Path::new(env!("CARGO_TARGET_TMPDIR")).parent().unwrap()
}
