//! The graph of which phase's outputs reach which phase's inputs.

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt::{self, Write},
};

use phasegate_module::{
    Fail,
    host::{Parts, Port, PortKind},
};
use serde::Serialize;

use crate::{Registry, registry::PhaseEntry};

/// Which module can affect which, read from the types of their phases. `Display` gives a list for people.
#[derive(Serialize)]
pub struct Graph<'a> {
    modules: Vec<ModuleNode>,
    /// In running order.
    phases: Vec<PhaseNode<'a>>,
    edges: Vec<Edge<'a>>,
}

#[derive(Serialize)]
struct ModuleNode {
    name: &'static str,
    on_failure: &'static str,
}

#[derive(Serialize)]
struct PhaseNode<'a> {
    stage: &'static str,
    module: &'static str,
    name: &'a str,
    inputs: Vec<String>,
    outputs: Vec<String>,
    filters: &'a [&'static str],
}

/// `from` emits something that `to` later reads.
#[derive(Serialize)]
struct Edge<'a> {
    from: &'static str,
    to: &'static str,
    /// Module values.
    values: BTreeSet<&'a str>,
    /// Outputs that change the request or the response.
    outputs: BTreeSet<&'a str>,
}

impl<'a> Graph<'a> {
    /// The graph of `registry`.
    pub fn new(registry: &'a Registry) -> Self {
        let mut edges = BTreeMap::new();
        for (at, writer) in registry.phases.iter().enumerate() {
            for reader in &registry.phases[at + 1..] {
                let from = writer.module;
                let to = reader.module;
                for output in writer.info.outputs.iter().filter(|output| reaches(output, writer, reader)) {
                    let new = || Edge { from, to, values: BTreeSet::new(), outputs: BTreeSet::new() };
                    let edge = edges.entry((from, to)).or_insert_with(new);
                    let is_value = matches!(output.kind, PortKind::Value(_));
                    if is_value { &mut edge.values } else { &mut edge.outputs }.insert(&*output.name);
                }
            }
        }
        let modules = registry.modules.iter().map(|module| ModuleNode {
            name: module.name,
            on_failure: if module.on_failure == Fail::Open { "open" } else { "closed" },
        });
        let phases = registry.phases.iter().map(|phase| PhaseNode {
            stage: phase.info.stage.name(),
            module: phase.module,
            name: &phase.info.name,
            inputs: spell(&phase.info.inputs, "Value"),
            outputs: spell(&phase.info.outputs, "Publish"),
            filters: &phase.info.filters,
        });
        Self { modules: modules.collect(), phases: phases.collect(), edges: edges.into_values().collect() }
    }

    /// Graphviz source. Module values are solid lines, edits dashed.
    pub fn dot(&self) -> String {
        let mut out = String::from("digraph modules {\n  rankdir=LR\n  node [shape=box]\n");
        for module in &self.modules {
            _ = writeln!(out, r#"  "{0}" [label="{0}\n{1}"]"#, module.name, self.stages(module));
        }
        for edge in &self.edges {
            let style = if edge.values.is_empty() { "dashed" } else { "solid" };
            _ = writeln!(
                out,
                r#"  "{}" -> "{}" [label={:?} style={style}]"#,
                edge.from,
                edge.to,
                edge.label()
            );
        }
        out + "}\n"
    }

    /// Mermaid source. Module values are solid lines, edits dotted.
    pub fn mermaid(&self) -> String {
        let mut out = String::from("flowchart LR\n");
        for module in &self.modules {
            _ = writeln!(out, r#"  m_{0}["{0}<br>{1}"]"#, module.name, self.stages(module));
        }
        for edge in &self.edges {
            let arrow = if edge.values.is_empty() { "-.->" } else { "-->" };
            let label = edge.label().replace('<', "#lt;").replace('>', "#gt;");
            _ = writeln!(out, r#"  m_{} {arrow}|"{label}"| m_{}"#, edge.from, edge.to);
        }
        out
    }

    /// JSON with `modules`, `phases` and `edges`.
    pub fn json(&self) -> String {
        serde_json::to_string_pretty(self).expect("the graph holds only strings and lists") + "\n"
    }

    fn stages(&self, module: &ModuleNode) -> String {
        let phases = self.phases.iter().filter(|phase| phase.module == module.name);
        let mut stages: Vec<_> = phases.map(|phase| phase.stage).collect();
        stages.dedup();
        stages.join(", ")
    }
}

impl fmt::Display for Graph<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let titles: Vec<_> =
            self.phases.iter().map(|phase| format!("{}::{}", phase.module, phase.name)).collect();
        let width = titles.iter().map(String::len).max().unwrap_or(0);
        self.phases.iter().zip(&titles).try_for_each(|(phase, title)| {
            let inputs = phase.inputs.join(", ");
            let outputs = phase.outputs.join(", ");
            writeln!(f, "{:9}  {title:width$}  ({inputs}) -> ({outputs})", phase.stage)
        })
    }
}

impl Edge<'_> {
    fn label(&self) -> String {
        self.values.iter().chain(&self.outputs).copied().collect::<Vec<_>>().join(", ")
    }
}

fn reaches(output: &Port, writer: &PhaseEntry, reader: &PhaseEntry) -> bool {
    let visible = if reader.info.stage.has_response() { Parts::ALL } else { Parts::REQUEST };
    reader.info.inputs.iter().any(|input| match (output.kind, input.kind) {
        (PortKind::Value(written), PortKind::Value(read)) => written == read,
        (PortKind::Parts(written), PortKind::Parts(read)) => {
            writer.module != reader.module && written.and(read).and(visible) != Parts::NONE
        }
        _ => false,
    })
}

fn spell(ports: &[Port], wrapper: &str) -> Vec<String> {
    let spell = |port: &Port| match port.kind {
        PortKind::Value(_) => format!("{wrapper}<{}>", port.name),
        _ => port.name.clone(),
    };
    ports.iter().map(spell).collect()
}
