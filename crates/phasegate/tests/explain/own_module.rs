//! What no stock module shows by itself: a data file, the body, a value without words, a transform and a panic.

use phasegate::Modules;
use phasegate_config::ConfigSource;
use phasegate_engine::trace::State;
use phasegate_explain::{Assumptions, Explanation, Inputs, Message, Offline};
use phasegate_module::{
    config::RuleMarks,
    output::{Transform, TransformBody},
    prelude::*,
};
use phasegate_testbed::Site;

use crate::{
    binary,
    explain::{NOWHERE, base},
};

struct Words {
    rows: Vec<(usize, String)>,
    marks: RuleMarks,
}

#[derive(Deserialize)]
struct Config {
    file: Spanned<String>,
}

impl Module for Words {
    const NAME: &str = "words";
    const ON_FAILURE: Fail = Fail::Closed;
    type Config = Config;
    type Phases = (Search, Shout);

    fn compile(config: Config, setup: &mut Setup) -> Result<Self, ConfigError> {
        let file = setup.read(&config.file)?;
        let rows = file.lines().map(|(line, word)| (line, word.into())).collect();
        Ok(Self { rows, marks: setup.file_marks(&file) })
    }
}

struct Searched;

impl ModuleValue for Searched {
    type Producer = Search;
}

struct Search;

impl Phase for Search {
    type Module = Words;
    type Stage = stage::Protect;
    type Inputs = (Body, Fields);
    type Outputs = (Respond, Publish<Searched>);

    fn run(zone: &Words, mut cx: Cx<Self>) {
        let body = cx.get(Body).bytes;
        assert!(body != b"panic", "as asked");
        cx.emit(Publish(Searched));
        if let Some((line, _)) = zone.rows.iter().find(|(_, word)| word.as_bytes() == body) {
            zone.marks.matched(*line, cx.get(Fields));
            cx.emit(Respond::new(403));
        }
    }
}

struct Shout;

impl Phase for Shout {
    type Module = Words;
    type Stage = stage::Response;
    type Inputs = ();
    type Outputs = (TransformBody,);

    fn run(_: &Words, mut cx: Cx<Self>) {
        cx.emit(TransformBody::new(Shout));
    }
}

impl Transform for Shout {
    fn piece(&mut self, piece: &[u8], out: &mut Vec<u8>) {
        out.extend(piece.to_ascii_uppercase());
    }
}

fn post(body: &str) -> Explanation {
    let site = Site::new(binary(), &(base(NOWHERE) + "modules.words.file = 'words.txt'"));
    site.write("words.txt", "# unwanted\nham\nspam\n");
    let registry = Modules::new().module::<Words>().into_registry().unwrap();
    let mut offline = Offline::load(registry, ConfigSource::File(site.path("phasegate.toml"))).unwrap();
    let mut inputs = Inputs::default();
    inputs.head =
        format!("POST / HTTP/1.1\r\nHost: shop.example\r\nContent-Length: {}\r\n\r\n", body.len()).into();
    (inputs.body, inputs.body_ended) = (body.as_bytes().into(), true);
    inputs.upstream = Some(Message { status: 200, headers: Vec::new(), body: Some(b"fine"[..].into()) });
    offline.explain(&inputs, &Assumptions::default())
}

fn notes(told: &Explanation) -> Vec<Vec<&str>> {
    assert!(told.steps.iter().all(|step| step.state == State::Ran));
    told.steps.iter().map(|step| step.notes.iter().map(|note| &*note.text).collect()).collect()
}

#[test]
fn a_row_has_its_file_and_line_and_no_text() {
    let told = post("spam");
    let search = vec!["reads 4 bytes of the body", "", "answers 403", "writes Searched"];
    assert_eq!(notes(&told), [search, vec!["transforms the response body"]]);
    assert!(told.steps[0].notes[1].place.as_ref().unwrap().ends_with("words.txt:3"));
}

#[test]
fn the_body_is_shown_as_the_client_gets_it() {
    assert_eq!(post("eggs").outcome.response.unwrap().body.unwrap().text(), "FINE");
}

#[test]
fn a_panic_is_shown_in_its_phase() {
    let told = post("panic");
    assert_eq!(notes(&told)[0].last(), Some(&"panicked: as asked"));
    assert_eq!(notes(&told)[1], ["answers 500"]);
    assert_eq!(told.outcome.reason.as_deref(), Some("a module failed"));
}
