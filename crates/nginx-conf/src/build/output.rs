//! The directives that change a response on its way out.

use std::sync::Arc;

use super::{Builder, Outcome, args, invalid, scope::Setting};
use crate::{AddedHeader, Expiry, Gzip, Includes, Output, Scope, Substitutions, Types};

pub(super) fn defaults() -> Output {
    let types = |names: &str| Types(Arc::new(names.split(' ').map(String::from).collect()));
    Output {
        charset_types: types(
            "text/html text/xml text/plain text/vnd.wap.wml application/javascript application/rss+xml",
        ),
        gzip: Gzip { level: 1, min_length: 20, types: types("text/html"), ..Gzip::default() },
        substitutions: Substitutions { types: types("text/html"), ..Substitutions::default() },
        includes: Includes { types: types("text/html"), max_value: 4096, ..Includes::default() },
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
            "gzip_min_length" => Arc::make_mut(shared).gzip.min_length = args::size(directive)?,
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
            "ssi" => {
                Arc::make_mut(shared).includes.is_on = args::flag(directive)?;
                // A page may name any variable.
                self.conf.reads_upstream = true;
            }
            "ssi_types" => add_types(&mut Arc::make_mut(shared).includes.types, setting),
            "ssi_silent_errors" => Arc::make_mut(shared).includes.hides_errors = args::flag(directive)?,
            "ssi_last_modified" => {
                Arc::make_mut(shared).includes.keeps_last_modified = args::flag(directive)?
            }
            "subrequest_output_buffer_size" => {
                Arc::make_mut(shared).includes.max_value = args::size(directive)? as usize
            }
            "limit_rate" => Arc::make_mut(shared).limit_rate = Some(self.template(args::one(directive)?)?),
            "limit_rate_after" => {
                Arc::make_mut(shared).limit_rate_after = Some(self.template(args::one(directive)?)?)
            }
            _ => self.tuning(directive)?,
        }
        Ok(())
    }
}

/// Every such list has `text/html`.
fn add_types(types: &mut Types, setting: Setting<'_>) {
    let list = setting.list(&mut types.0);
    list.extend(setting.is_first.then(|| "text/html".into()));
    list.extend_from_slice(&setting.directive.args);
}

/// What `msie6` stands for.
const OLD_EXPLORER: &str = r"MSIE (?:[45]\.|6\.(?!.*SV1))";
