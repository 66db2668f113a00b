//! Makes up a text that a regular expression is likely to match. The caller checks that it does.

use std::iter::Peekable;
use std::str::Chars;

use regex::Regex;

const LONGEST: usize = 512;
const DEEPEST: usize = 32;

/// Takes the first of all alternatives and the fewest repeats. `group` may give the text of a
/// named group.
pub(super) fn matching(pattern: &str, group: &dyn Fn(&str) -> Option<String>) -> String {
    Sampler { rest: pattern.chars().peekable(), group }.alternatives(0)
}

struct Sampler<'a> {
    rest: Peekable<Chars<'a>>,
    group: &'a dyn Fn(&str) -> Option<String>,
}

impl Sampler<'_> {
    /// Reads to the end of the pattern or of the group.
    fn alternatives(&mut self, depth: usize) -> String {
        let (mut text, mut is_first) = (String::new(), true);
        while let Some(letter) = self.rest.next().filter(|letter| *letter != ')') {
            is_first &= letter != '|';
            let atom = match letter {
                '^' | '$' | '|' => String::new(),
                '(' if depth < DEEPEST => self.group(depth + 1),
                '[' => member(&self.class()),
                '\\' => self.escape(),
                '.' => "a".into(),
                literal => literal.into(),
            };
            let repeats = self.repeats();
            if is_first && text.len() + atom.len() * repeats <= LONGEST {
                text += &atom.repeat(repeats);
            }
        }
        text
    }

    fn group(&mut self, depth: usize) -> String {
        let mut given = None;
        if self.rest.next_if_eq(&'?').is_some() {
            self.rest.next_if_eq(&'P');
            if self.rest.next_if_eq(&'<').is_some() {
                given = (self.group)(&self.until('>'));
            } else if self.rest.find(|letter| matches!(letter, ':' | ')')) != Some(':') {
                return String::new();
            }
        }
        let own = self.alternatives(depth);
        given.unwrap_or(own)
    }

    fn class(&mut self) -> String {
        let (mut class, mut depth) = (String::from('['), 1);
        while depth > 0
            && let Some(letter) = self.rest.next()
        {
            class.push(letter);
            match letter {
                '\\' => class.extend(self.rest.next()),
                '[' => depth += 1,
                ']' if class != "[]" && class != "[^]" => depth -= 1,
                _ => {}
            }
        }
        class
    }

    fn escape(&mut self) -> String {
        match self.rest.next() {
            None | Some('A' | 'z' | 'b' | 'B') => String::new(),
            Some(kind @ ('p' | 'P' | 'x')) if self.rest.peek() == Some(&'{') => {
                member(&format!("\\{kind}{}}}", self.until('}')))
            }
            Some(letter) => member(&format!("\\{letter}")),
        }
    }

    fn repeats(&mut self) -> usize {
        let repeats = match self.rest.next_if(|letter| matches!(letter, '?' | '*' | '+' | '{')) {
            None => return 1,
            Some('+') => 1,
            Some('{') => {
                let bounds = self.until('}');
                bounds.split(',').next().and_then(|least| least.trim().parse().ok()).unwrap_or(1)
            }
            Some(_) => 0,
        };
        self.rest.next_if_eq(&'?');
        repeats.min(LONGEST)
    }

    fn until(&mut self, end: char) -> String {
        self.rest.by_ref().take_while(|letter| *letter != end).collect()
    }
}

fn member(class: &str) -> String {
    let Ok(class) = Regex::new(class) else { return String::new() };
    let letters = ('a'..='z').chain('1'..='9').chain(' '..='~');
    letters.map(String::from).find(|letter| class.is_match(letter)).unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_sample_matches_its_pattern() {
        for pattern in [
            r"^/api/v[0-9]+/users/\d{3,5}$",
            r"\.(png|jpe?g)$",
            r"(?i)^/(?:en|de)/(?P<slug>[^/]+)/edit/?$",
            r"^/files/[[:xdigit:]]{8}-\w+?\p{Lu}.*\z",
            r"^/a(/b(/c|/d)+)+$|^/other",
            r"^Bearer [\]A-Z]+$",
        ] {
            let sample = matching(pattern, &|_| None);
            assert!(Regex::new(pattern).unwrap().is_match(&sample), "{pattern}: {sample}");
        }
    }

    #[test]
    fn a_named_group_takes_the_text_that_it_is_given() {
        let given = |name: &str| (name == "id").then(|| "77".to_owned());
        assert_eq!(matching(r"^/(?<kind>x|y)/(?<id>\d+)$", &given), "/x/77");
    }
}
