//! The engine's rules, each shown by a small module in the test kit.

/// A module whose settings are its own fields.
macro_rules! module {
    ($module:ident { $($field:ident: $type:ty),* } $name:literal $fail:ident $phases:ty) => {
        #[derive(Deserialize)]
        struct $module { $($field: $type),* }

        impl Module for $module {
            const NAME: &str = $name;
            const ON_FAILURE: Fail = Fail::$fail;
            type Config = Self;
            type Phases = $phases;

            fn compile(config: Self, _: &mut Setup) -> Result<Self, ConfigError> {
                Ok(config)
            }
        }
    };
}

/// A phase: its module and stage, inputs, outputs, `run`, and any other items.
macro_rules! phase {
    ($phase:ident: $module:ident in $stage:ident, $inputs:ty => $outputs:ty, $run:expr $(, $($item:item)*)?) => {
        struct $phase;

        impl Phase for $phase {
            type Module = $module;
            type Stage = stage::$stage;
            type Inputs = $inputs;
            type Outputs = $outputs;
            $($($item)*)?

            fn run(zone: &$module, cx: Cx<Self>) {
                let run: fn(&$module, Cx<Self>) = $run;
                run(zone, cx);
            }
        }
    };
}

mod bodies;
mod config;
mod edits;
mod effects;
mod fallback;
mod filters;
mod graph;
mod order;
mod panics;
mod values;
