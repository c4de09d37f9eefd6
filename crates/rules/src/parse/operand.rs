//! Fields, indexes and calls.

use alloc::{boxed::Box, format, vec::Vec};

use super::cursor::Quoted;
use crate::published::{Published, ReadVisitor};
use phasegate_http_head::syntax;
use phasegate_module::host::FieldKind;

use super::{
    Parser, Quantifier, Result,
    cursor::Token,
    fields::{FIELDS, Meaning, shape_of_elements, shape_of_field},
    shape::{Letters, Shape},
};
use crate::{
    array::{Array, Column, Map},
    condition::Condition,
    limits,
    matcher::Place,
    operand::{Derived, Number, Text},
    value::{Case, Decode},
};

/// A checked expression of any type.
pub(crate) enum Operand {
    Text(Text, Shape),
    Number(Number),
    /// `ip.src`, the only address.
    Address,
    Bool(Condition),
    Array(Array),
}

impl Operand {
    pub(crate) fn each_read(&self, visitor: ReadVisitor<'_>) {
        match self {
            Self::Text(text, _) => text.each_read(visitor),
            Self::Number(number) => number.each_read(visitor),
            Self::Bool(condition) => condition.each_read(visitor),
            Self::Array(array) => array.each_read(visitor),
            Self::Address => {}
        }
    }
}

const FUNCTIONS: [&str; 9] =
    ["all", "any", "concat", "ends_with", "len", "lower", "starts_with", "upper", "url_decode"];

impl<'a> Parser<'a, '_> {
    pub(super) fn operand(&mut self) -> Result<Operand> {
        let Some(name) = self.cursor.word() else {
            return Err(self.cursor.expected("a field or a function"));
        };
        if self.cursor.eat("(") {
            return self.call_with_star(name);
        }
        match self.field(name)? {
            Operand::Array(array) if self.cursor.eat("[") => self.element(array, name.start),
            operand => Ok(operand),
        }
    }

    fn field(&mut self, name: Token<'_>) -> Result<Operand> {
        if let Some(published) = Published::named(name.text, self.setup) {
            return self.published(published);
        }
        let Some(&(_, meaning)) = FIELDS.iter().find(|(known, _)| *known == name.text) else {
            return Err(match name.text.to_ascii_lowercase().as_str() {
                "not" if name.text != "not" => name.unknown("operator", ["not"]),
                _ => name.unknown(
                    "field",
                    FIELDS.iter().map(|(name, _)| *name).chain(self.setup.fields().iter().map(|it| it.name)),
                ),
            });
        };
        if name.text.starts_with("http.response.") && !self.stage.has_response() {
            let field = name.text;
            let stage = self.stage.name();
            return Err(
                name.error(format!("{field:?} cannot be read in stage {stage}: there is no response yet"))
            );
        }
        let is_of_connection =
            matches!(meaning, Meaning::Address | Meaning::Timestamp | Meaning::Constant(_));
        if self.setup.is_tcp() && !is_of_connection {
            let field = name.text;
            return Err(
                name.error(format!("a TCP connection has no {field:?}; its rules can read \"ip.src\""))
            );
        }
        if name.text.starts_with("http.request.body.") {
            if !self.has_body {
                let advice = "only firewall rules see the request body";
                return Err(name.error(format!("{:?} cannot be read here: {advice}", name.text)));
            }
            self.body_fields += 1;
        }
        Ok(match meaning {
            Meaning::Text(field) => Operand::Text(Text::Field(field), shape_of_field(field)),
            Meaning::Map(map) => Operand::Array(Array::OfMessage(map, Column::Named(self.key(map)?))),
            Meaning::Names(map) => Operand::Array(Array::OfMessage(map, Column::Names)),
            Meaning::Values(map) => Operand::Array(Array::OfMessage(map, Column::Values)),
            Meaning::Address => Operand::Address,
            Meaning::Secure => Operand::Bool(Condition::Secure),
            Meaning::HasCertificate => Operand::Bool(Condition::HasCertificate),
            Meaning::Truncated => Operand::Bool(Condition::Truncated),
            Meaning::Timestamp => Operand::Number(Number::Timestamp),
            Meaning::Status => Operand::Number(Number::Status),
            Meaning::Constant(value) => Operand::Bool(Condition::Constant(value)),
        })
    }

    fn published(&mut self, published: Published) -> Result<Operand> {
        Ok(match published.field.kind {
            FieldKind::Text => Operand::Text(Derived::Published(published).into(), Shape::ANY),
            FieldKind::Code => Operand::Text(Derived::Published(published).into(), Shape::CODE),
            FieldKind::Integer => Operand::Number(Number::Published(published.into())),
            FieldKind::Bool => Operand::Bool(Condition::Published(published)),
            FieldKind::Map => {
                let key = alloc::string::String::from_utf8_lossy(&self.opened_key()?.bytes()?).into();
                self.cursor.expect("]")?;
                Operand::Array(Array::Published(Published { key, ..published }))
            }
        })
    }

    /// Reads `["name"`.
    fn opened_key(&mut self) -> Result<Quoted<'a>> {
        if !self.cursor.eat("[") {
            return Err(self.cursor.expected(r#"a key after this map, such as ["name"]"#));
        }
        self.cursor.string()
    }

    /// Reads `["name"]`.
    fn key(&mut self, map: Map) -> Result<Box<[u8]>> {
        let quoted = self.opened_key()?;
        let written = quoted.bytes()?;
        if map.is_headers() && !syntax::is_token(&written) {
            return Err(quoted.inner.error(format!("{:?} is not a header name", quoted.inner.excerpt())));
        }
        self.cursor.expect("]")?;
        let mut key = Box::default();
        map.lend_name(&written, &mut |name| {
            key = name.into();
            true
        });
        Ok(key)
    }

    /// Reads what follows the `[` after an array.
    fn element(&mut self, array: Array, start: usize) -> Result<Operand> {
        let shape = shape_of_elements(&array);
        if !self.cursor.eat("*") {
            let digits = self.cursor.bare("a position from 0, or *")?;
            let invalid = |_| digits.error(format!("{:?} is not a position from 0", digits.excerpt()));
            let position = digits.text.parse().map_err(invalid)?;
            self.cursor.expect("]")?;
            return Ok(Operand::Text(Derived::Nth(array, position).into(), shape));
        }
        self.cursor.expect("]")?;
        let written = self.cursor.since(start);
        let Some(quantifier) = &mut self.quantifier else {
            return Err(written.error("[*] can only stand within any(...) or all(...)"));
        };
        if *quantifier.array.get_or_insert_with(|| array.clone()) != array {
            return Err(written.error("every [*] within one any(...) or all(...) must follow the same array"));
        }
        quantifier.stars += 1;
        Ok(Operand::Text(Derived::Element.into(), shape))
    }

    /// `lower(x[*])[*]` is the customary spelling of `lower(x[*])`.
    fn call_with_star(&mut self, name: Token<'_>) -> Result<Operand> {
        let stars = |parser: &Self| parser.quantifier.as_ref().map_or(0, |quantifier| quantifier.stars);
        let before = stars(self);
        let result = self.nested(|parser| parser.call(name))?;
        if stars(self) > before && self.cursor.eat("[") {
            self.cursor.expect("*")?;
            self.cursor.expect("]")?;
        }
        Ok(result)
    }

    /// Reads the arguments and the `)`.
    fn call(&mut self, name: Token<'_>) -> Result<Operand> {
        let result = match name.text {
            "any" | "all" => return self.quantified(name).map(Operand::Bool),
            "starts_with" => self.affix(Place::Start),
            "ends_with" => self.affix(Place::End),
            "lower" => self.fold(Case::Lower),
            "upper" => self.fold(Case::Upper),
            "len" => self.length(),
            "url_decode" => self.url_decode(),
            "concat" => self.concat(name),
            other if other.eq_ignore_ascii_case("not") => Err(name.unknown("operator", ["not"])),
            _ => Err(name.unknown("function", FUNCTIONS)),
        }?;
        self.cursor.expect(")")?;
        Ok(result)
    }

    fn quantified(&mut self, name: Token<'_>) -> Result<Condition> {
        // Nesting would make the work a power of the number of headers.
        if self.quantifier.replace(Quantifier::default()).is_some() {
            return Err(name.error("any(...) and all(...) cannot stand within each other"));
        }
        let inner = self.enclosed_condition()?;
        let Some(array) = self.quantifier.take().and_then(|quantifier| quantifier.array) else {
            return Err(name.error(format!("{}(...) needs an array with [*] within it", name.text)));
        };
        Ok(match name.text {
            "any" => Condition::Any(Box::new((array, inner))),
            _ => Condition::Any(Box::new((array, inner.negated()))).negated(),
        })
    }

    fn affix(&mut self, place: Place) -> Result<Operand> {
        let (text, shape) = self.text_argument()?;
        self.cursor.expect(",")?;
        Ok(Operand::Bool(Condition::Text(shape.compared(text), self.literal(place, shape)?)))
    }

    fn fold(&mut self, case: Case) -> Result<Operand> {
        let (text, shape) = self.text_argument()?;
        Ok(Operand::Text(text.folded(case), Shape { letters: Letters::Forced(case), ..shape }))
    }

    fn length(&mut self) -> Result<Operand> {
        let start = self.cursor.position();
        match self.operand()? {
            Operand::Text(text, _) => Ok(Operand::Number(Number::Length(text))),
            Operand::Array(array) => Ok(Operand::Number(Number::Count(Box::new(array)))),
            other => Err(self.mistyped(start, &other, "a string or an array")),
        }
    }

    fn url_decode(&mut self) -> Result<Operand> {
        let (text, _) = self.text_argument()?;
        let mut decode = Decode::Once;
        if self.cursor.eat(",") {
            let option = self.cursor.string()?.inner;
            if option.text != "r" {
                return Err(option.unknown("option", ["r"]));
            }
            decode = Decode::Fully;
        }
        Ok(Operand::Text(Derived::Decoded(text, decode).into(), Shape::ANY))
    }

    fn concat(&mut self, name: Token<'_>) -> Result<Operand> {
        let mut parts = Vec::new();
        let mut count = 0;
        loop {
            let part = self.concat_part()?;
            count += part.parts();
            if count > limits::CONCAT_PARTS {
                return Err(name.error(format!("concat joins at most {} values", limits::CONCAT_PARTS)));
            }
            parts.push(part);
            if !self.cursor.eat(",") {
                return Ok(Operand::Text(Derived::Concat(parts.into()).into(), Shape::ANY));
            }
        }
    }

    fn concat_part(&mut self) -> Result<Text> {
        if self.cursor.is_at_string() {
            return Ok(Derived::Constant(self.cursor.string()?.bytes()?.into()).into());
        }
        let start = self.cursor.position();
        match self.operand()? {
            Operand::Text(text, _) => Ok(text),
            Operand::Number(number) => Ok(Derived::Digits(number).into()),
            other => Err(self.mistyped(start, &other, "a string or an integer")),
        }
    }

    fn text_argument(&mut self) -> Result<(Text, Shape)> {
        let start = self.cursor.position();
        match self.operand()? {
            Operand::Text(text, shape) => Ok((text, shape)),
            other => Err(self.mistyped(start, &other, "a string")),
        }
    }
}
