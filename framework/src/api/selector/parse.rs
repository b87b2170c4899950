//! The string form, as taken by `kubectl -l` and the `labelSelector` parameter.
//!
//! One difference from the API server is deliberate. It reads a NUL byte as a space or as the end
//! of the selector, which can select more than was written. Here that is an error.

use std::{collections::BTreeSet, str::FromStr};

use super::{
    Selector, SelectorError,
    error::{Cause, quoted},
    requirement::{Requirement, Test},
    syntax,
};

const SPACES: [char; 4] = [' ', '\t', '\r', '\n'];
const SYMBOLS: [char; 7] = ['=', '!', '(', ')', ',', '>', '<'];
/// The token at the end of the text.
const END: &str = "";

impl FromStr for Selector {
    type Err = SelectorError;

    fn from_str(text: &str) -> Result<Self, SelectorError> {
        let mut parser = Parser::new(text);
        if parser.token == END {
            return Ok(Self::everything());
        }
        let mut requirements = vec![parser.requirement()?];
        while parser.eat(",") {
            requirements.push(parser.requirement()?);
        }
        match parser.token {
            END => Ok(Self::new(requirements)),
            _ => Err(parser.expected("',' or the end")),
        }
    }
}

/// Looks at one token: a symbol, a word or [`END`]. `in` and `notin` are ordinary words, since
/// they are also legal keys and values.
struct Parser<'a> {
    text: &'a str,
    token: &'a str,
    offset: usize,
}

impl<'a> Parser<'a> {
    fn new(text: &'a str) -> Self {
        let mut parser = Self {
            text,
            token: END,
            offset: 0,
        };
        parser.advance();
        parser
    }

    fn advance(&mut self) {
        let rest = self.text[self.offset + self.token.len()..].trim_start_matches(SPACES);
        let length = if rest.starts_with("==") || rest.starts_with("!=") {
            2
        } else if rest.starts_with(SYMBOLS) {
            1
        } else {
            rest.find(|c| SPACES.contains(&c) || SYMBOLS.contains(&c))
                .unwrap_or(rest.len())
        };
        self.offset = self.text.len() - rest.len();
        self.token = &rest[..length];
    }

    fn eat(&mut self, token: &str) -> bool {
        let found = self.token == token;
        if found {
            self.advance();
        }
        found
    }

    fn at_word(&self) -> bool {
        self.token != END && !self.token.starts_with(SYMBOLS)
    }

    /// Takes the word here, or the empty word if there is none.
    fn word<T>(&mut self, check: fn(&str) -> Result<T, Cause>) -> Result<T, SelectorError> {
        let word = if self.at_word() { self.token } else { "" };
        let checked = check(word).map_err(|cause| cause.at_offset(self.offset))?;
        if self.at_word() {
            self.advance();
        }
        Ok(checked)
    }

    fn expected(&self, expected: &'static str) -> SelectorError {
        let found = match self.token {
            END => "the end".to_owned(),
            token => quoted(token),
        };
        Cause::Unexpected { expected, found }.at_offset(self.offset)
    }

    fn requirement(&mut self) -> Result<Requirement, SelectorError> {
        let negated = self.eat("!");
        if !self.at_word() {
            return Err(self.expected("a label key"));
        }
        let key = self.word(syntax::key)?;
        let test = if negated {
            Test::DoesNotExist
        } else if matches!(self.token, END | ",") {
            Test::Exists
        } else if self.eat("=") || self.eat("==") {
            Test::Equals([self.word(syntax::value)?].into())
        } else if self.eat("!=") {
            Test::NotEquals([self.word(syntax::value)?].into())
        } else if self.eat("in") {
            Test::In(self.values()?)
        } else if self.eat("notin") {
            Test::NotIn(self.values()?)
        } else if self.eat(">") {
            Test::GreaterThan(self.word(syntax::bound)?)
        } else if self.eat("<") {
            Test::LessThan(self.word(syntax::bound)?)
        } else {
            return Err(self.expected("one of =, ==, !=, in, notin, > and <"));
        };
        Ok(Requirement { key, test })
    }

    /// A gap in the list is the empty value, so `()` holds that value rather than none.
    fn values(&mut self) -> Result<BTreeSet<String>, SelectorError> {
        if !self.eat("(") {
            return Err(self.expected("'('"));
        }
        let mut values = BTreeSet::new();
        let mut commas_in_a_row = 0;
        loop {
            if self.at_word() {
                commas_in_a_row = 0;
            }
            // Kubernetes 1.34 wants a value after a pair of commas: `(a,)` and `(a,,b)` are legal,
            // but `(a,,)` is not (kubernetes#133419). What we accept must work on every version.
            if self.token == ")" && commas_in_a_row > 0 && commas_in_a_row % 2 == 0 {
                return Err(self.expected("a value after ',,'"));
            }
            values.insert(self.word(syntax::value)?);
            if self.eat(")") {
                return Ok(values);
            }
            if !self.eat(",") {
                return Err(self.expected("',' or ')'"));
            }
            commas_in_a_row += 1;
        }
    }
}
