//! The directives that change a response on its way out, and those of the access log.

use std::sync::Arc;

use super::{Builder, Outcome, args, invalid, scope::Setting, unsupported};
use crate::{
    AccessLog, AddedHeader, Escaping, Expiry, Gzip, LogFormat, Output, Scope, Substitutions, Types,
    syntax::Directive,
};

pub(super) fn defaults() -> Output {
    let types = |names: &str| Types(Arc::new(names.split(' ').map(String::from).collect()));
    Output {
        charset_types: types(
            "text/html text/xml text/plain text/vnd.wap.wml application/javascript application/rss+xml",
        ),
        gzip: Gzip { level: 1, min_length: 20, types: types("text/html"), ..Gzip::default() },
        substitutions: Substitutions { types: types("text/html"), ..Substitutions::default() },
        ..Output::default()
    }
}

impl Builder {
    pub(super) fn output_setting(&mut self, scope: &mut Scope, setting: Setting<'_>) -> Outcome {
        let directive = setting.directive;
        let shared = &mut scope.output;
        match &*directive.name {
            "add_header" => {
                let is_always = match &directive.args[..] {
                    [_, _] => false,
                    [_, _, flag] if flag == "always" => true,
                    _ => return invalid("it takes a name, a value and perhaps `always`"),
                };
                let name = args::header_name(directive.arg(0))?.into();
                let header = AddedHeader { name, value: self.template(directive.arg(1))?, is_always };
                setting.list(&mut Arc::make_mut(shared).headers).push(header);
            }
            "expires" => {
                let value = self.template(directive.args.last().map_or("", |value| value))?;
                if value.literal().is_some_and(|text| Expiry::parse(text).is_none()) {
                    return invalid("this is not a time, nor `epoch`, `max` or `off`");
                }
                self.conf.reads_upstream = true;
                Arc::make_mut(shared).expires = Some((value, directive.arg(0) == "modified"));
            }
            "charset" => {
                let name = Some(args::one(directive)?).filter(|&name| name != "off");
                Arc::make_mut(shared).charset = name.map(|name| self.template(name)).transpose()?;
            }
            "charset_types" => add_types(&mut Arc::make_mut(shared).charset_types, setting),
            "gzip" => Arc::make_mut(shared).gzip.is_on = args::flag(directive)?,
            "gzip_comp_level" => {
                Arc::make_mut(shared).gzip.level = args::number(directive)?.clamp(1, 9) as u8
            }
            "gzip_min_length" => {
                Arc::make_mut(shared).gzip.min_length = args::size_in(args::one(directive)?)?
            }
            "gzip_types" => add_types(&mut Arc::make_mut(shared).gzip.types, setting),
            "gzip_vary" => Arc::make_mut(shared).gzip.varies = args::flag(directive)?,
            "gzip_http_version" => {
                Arc::make_mut(shared).gzip.takes_http10 =
                    args::choice(directive, &[("1.0", true), ("1.1", false)])?;
            }
            "gzip_proxied" => {
                setting.list(&mut Arc::make_mut(shared).gzip.proxied).extend_from_slice(&directive.args)
            }
            "gzip_disable" => {
                let regex =
                    |word: &String| self.regex(if word == "msie6" { OLD_EXPLORER } else { word }, true);
                let regexes = directive.args.iter().map(regex).collect::<Outcome<Vec<_>>>()?;
                setting.list(&mut Arc::make_mut(shared).gzip.disabled).extend(regexes);
            }
            "sub_filter" => {
                let (old, new) = args::two(directive)?;
                let pair = (self.template(old)?, self.template(new)?);
                setting.list(&mut Arc::make_mut(shared).substitutions.list).push(pair);
            }
            "sub_filter_types" => add_types(&mut Arc::make_mut(shared).substitutions.types, setting),
            "sub_filter_once" => Arc::make_mut(shared).substitutions.repeats = !args::flag(directive)?,
            "sub_filter_last_modified" => {
                Arc::make_mut(shared).substitutions.keeps_last_modified = args::flag(directive)?
            }
            "limit_rate" => Arc::make_mut(shared).limit_rate = Some(self.template(args::one(directive)?)?),
            "limit_rate_after" => {
                Arc::make_mut(shared).limit_rate_after = Some(self.template(args::one(directive)?)?)
            }
            _ => self.tuning(directive)?,
        }
        Ok(())
    }

    pub(super) fn declare_combined_format(&mut self) {
        let format = |template| Arc::new(LogFormat { template, escaping: Escaping::Default });
        let combined = self.any_template(COMBINED).ok().map(format);
        self.log_formats = [("combined".into(), combined)].into_iter().collect();
    }

    pub(super) fn log_format(&mut self, directive: &Directive) -> Outcome {
        let Some((name, parts @ [_, ..])) = directive.args.split_first() else {
            return invalid("it takes a name and a format");
        };
        self.log_formats.insert(name.clone(), None);
        let (escaping, parts) = match parts[0].strip_prefix("escape=") {
            Some("json") => (Escaping::Json, &parts[1..]),
            Some("none") => (Escaping::None, &parts[1..]),
            Some(_) => (Escaping::Default, &parts[1..]),
            None => (Escaping::Default, parts),
        };
        let mut template = crate::Template::default();
        for part in parts {
            template.0.extend(self.any_template(part)?.0);
        }
        self.log_formats.insert(name.clone(), Some(LogFormat { template, escaping }.into()));
        Ok(())
    }

    pub(super) fn access_log(&mut self, logs: &mut Vec<AccessLog>, directive: &Directive) -> Outcome {
        let path = directive.arg(0);
        if path == "off" {
            return Ok(());
        }
        if path.starts_with("syslog:")
            || path.contains('$')
            || directive.args.iter().any(|it| it.starts_with("gzip"))
        {
            return unsupported("only a plain file with a fixed name is supported");
        }
        let name = directive.args.get(1).map_or("combined", |name| name);
        let format = match self.log_formats.get(name) {
            Some(Some(format)) => format.clone(),
            Some(None) => return unsupported("its format is not supported"),
            None => return invalid(format!("no log_format is named {name:?}")),
        };
        let condition = args::parameter(directive, "if").map(|text| self.template(text)).transpose()?;
        logs.push(AccessLog { file: self.log_file(path), format, condition });
        Ok(())
    }

    /// The log of a config that names none.
    pub(super) fn default_log(&mut self) -> Vec<AccessLog> {
        let format = self.log_formats["combined"].clone().filter(|_| self.conf.prefix.join("logs").is_dir());
        Vec::from_iter(format.map(|format| AccessLog {
            file: self.log_file("logs/access.log"),
            format,
            condition: None,
        }))
    }

    fn log_file(&mut self, written: &str) -> usize {
        *self.log_files.entry(self.conf.prefix.join(written)).or_insert_with_key(|path| {
            self.conf.logs.push(path.clone());
            self.conf.logs.len() - 1
        })
    }
}

/// Every such list has `text/html`.
fn add_types(types: &mut Types, setting: Setting<'_>) {
    let list = setting.list(&mut types.0);
    list.extend(setting.is_first.then(|| "text/html".into()));
    list.extend_from_slice(&setting.directive.args);
}

const COMBINED: &str = r#"$remote_addr - $remote_user [$time_local] "$request" $status $body_bytes_sent "$http_referer" "$http_user_agent""#;
/// What `msie6` stands for.
const OLD_EXPLORER: &str = r"MSIE (?:[45]\.|6\.(?!.*SV1))";
