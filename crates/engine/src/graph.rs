//! The graph of which phase's outputs reach which phase's inputs.

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt::{self, Write},
};

use crate::{Zone, order::Reads};
use phasegate_module::{
    Fail,
    host::{Parts, Port, PortKind},
};
use serde::Serialize;

use crate::{Registry, registry::PhaseEntry};

/// Which module can affect which, by what their phases declare and their rules name. `Display` gives a list for people.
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
    /// Those that it publishes.
    fields: Vec<&'static str>,
}

/// `from` emits something that `to` later reads.
#[derive(Clone, Serialize)]
struct Edge<'a> {
    from: &'static str,
    to: &'static str,
    /// Module values, and their fields.
    values: BTreeSet<&'a str>,
    /// Outputs that change the request or the response.
    outputs: BTreeSet<&'a str>,
}

impl<'a> Graph<'a> {
    /// The graph of a binary. It leaves out what rules and templates read, which only a zone's config tells.
    pub fn new(registry: &'a Registry) -> Self {
        Self::of_phases(&registry.phases.iter().map(|phase| (&**phase, None)).collect::<Vec<_>>())
    }

    /// The graph of one zone, which was compiled since `ZoneCompiler::track_rules`.
    pub fn of_zone(zone: &'a Zone) -> Self {
        Self::of_phases(
            &zone.plan.steps.iter().map(|step| (&*step.phase, step.reads.as_deref())).collect::<Vec<_>>(),
        )
    }

    /// A line for each module that affects another, such as `jwt -> rate_limit: auth.user`.
    pub fn influences(&self) -> Vec<String> {
        let between_two = self.edges.iter().filter(|edge| edge.from != edge.to);
        between_two.map(|edge| format!("{} -> {}: {}", edge.from, edge.to, edge.label())).collect()
    }

    fn of_phases(phases: &[(&'a PhaseEntry, Option<&Reads>)]) -> Self {
        let mut edges = BTreeMap::new();
        let mut modules = Vec::<ModuleNode>::new();
        for (at, &(writer, _)) in phases.iter().enumerate() {
            if modules.iter().all(|module| module.name != writer.module) {
                let on_failure = if writer.on_failure == Fail::Open { "open" } else { "closed" };
                modules.push(ModuleNode { name: writer.module, on_failure });
            }
            for &(reader, reads) in &phases[at + 1..] {
                if let Some(new) = Edge::between(writer, reader, reads) {
                    let edge = edges.entry((new.from, new.to)).or_insert_with(|| new.clone());
                    edge.values.extend(new.values);
                    edge.outputs.extend(new.outputs);
                }
            }
        }
        let phases = phases.iter().map(|(phase, _)| PhaseNode {
            stage: phase.info.stage.name(),
            module: phase.module,
            name: &phase.info.name,
            inputs: spell(&phase.info.inputs, "Value"),
            outputs: spell(&phase.info.outputs, "Publish"),
            filters: &phase.info.filters,
            fields: phase.fields().collect(),
        });
        Self { modules, phases: phases.collect(), edges: edges.into_values().collect() }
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

impl<'a> Edge<'a> {
    /// `reads` is what the rules and templates of `reader`'s module read in its stage.
    fn between(writer: &'a PhaseEntry, reader: &PhaseEntry, reads: Option<&Reads>) -> Option<Self> {
        let reads = reads.filter(|_| reader.info.inputs.iter().any(|port| port.kind == PortKind::Fields));
        let by_rules = reads.map_or(Parts::NONE, |reads| reads.parts);
        let fields = writer.fields().filter(|field| reads.is_some_and(|reads| reads.fields.contains(field)));
        let mut edge = Self {
            from: writer.module,
            to: reader.module,
            values: fields.collect(),
            outputs: BTreeSet::new(),
        };
        for output in writer.info.outputs.iter().filter(|output| reaches(output, writer, reader, by_rules)) {
            let is_value = matches!(output.kind, PortKind::Value(_));
            if is_value { &mut edge.values } else { &mut edge.outputs }.insert(&output.name);
        }
        (!edge.values.is_empty() || !edge.outputs.is_empty()).then_some(edge)
    }

    fn label(&self) -> String {
        self.values.iter().chain(&self.outputs).copied().collect::<Vec<_>>().join(", ")
    }
}

fn reaches(output: &Port, writer: &PhaseEntry, reader: &PhaseEntry, by_rules: Parts) -> bool {
    let visible = if reader.info.stage.has_response() { Parts::ALL } else { Parts::REQUEST };
    let mut inputs = reader.info.inputs.iter().map(|input| input.kind).chain([PortKind::Parts(by_rules)]);
    inputs.any(|input| match (output.kind, input) {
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
