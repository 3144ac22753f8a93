//! Slurm's lists with ranges, such as `rack[1-2]-n[01-16],login` and `/dev/nvidia[0-3]`.

/// Whether `list` has `name`. The list is not expanded, since it may name a whole cluster.
pub fn contains(list: &str, name: &str) -> bool {
    patterns(list).any(|pattern| matches(pattern, name))
}

pub fn expand(list: &str) -> Vec<String> {
    patterns(list).flat_map(expand_pattern).collect()
}

/// The first name, without expanding the rest.
pub fn first(list: &str) -> Option<String> {
    let (mut name, mut rest) = (String::new(), patterns(list).next()?);
    while let Some((before, ranges, after)) = split(rest) {
        name.extend([before, &ranges[0].spell(*ranges[0].numbers.start())]);
        rest = after;
    }
    Some(name + rest)
}

/// Splits at the commas that are outside brackets.
fn patterns(list: &str) -> impl Iterator<Item = &str> {
    let mut in_brackets = false;
    let pieces = list.split(move |c| {
        in_brackets = (in_brackets || c == '[') && c != ']';
        c == ',' && !in_brackets
    });
    pieces.filter(|piece| !piece.is_empty())
}

struct Range {
    numbers: std::ops::RangeInclusive<u64>,
    width: usize,
}

impl Range {
    fn parse(text: &str) -> Option<Self> {
        let (low, high) = text.split_once('-').unwrap_or((text, text));
        Some(Self {
            numbers: low.parse().ok()?..=high.parse().ok()?,
            width: low.len(),
        })
    }

    fn spell(&self, number: u64) -> String {
        format!("{number:0width$}", width = self.width)
    }

    fn has(&self, digits: &str) -> bool {
        let number = digits.parse();
        number.is_ok_and(|n| self.numbers.contains(&n) && self.spell(n) == digits)
    }
}

/// The text before a pattern's first brackets, the ranges in them, and the text after.
fn split(pattern: &str) -> Option<(&str, Vec<Range>, &str)> {
    let (before, rest) = pattern.split_once('[')?;
    let (inside, after) = rest.split_once(']')?;
    let ranges = inside.split(',').map(Range::parse).collect::<Option<_>>()?;
    Some((before, ranges, after))
}

fn matches(pattern: &str, name: &str) -> bool {
    let Some((before, ranges, after)) = split(pattern) else {
        return pattern == name;
    };
    let Some(rest) = name.strip_prefix(before) else {
        return false;
    };
    let digits = rest.bytes().take_while(u8::is_ascii_digit).count();
    (1..=digits)
        .any(|end| ranges.iter().any(|r| r.has(&rest[..end])) && matches(after, &rest[end..]))
}

fn expand_pattern(pattern: &str) -> Vec<String> {
    let Some((before, ranges, after)) = split(pattern) else {
        return vec![pattern.to_owned()];
    };
    let endings = expand_pattern(after);
    let mut names = Vec::new();
    for range in &ranges {
        for digits in range.numbers.clone().map(|number| range.spell(number)) {
            names.extend(endings.iter().map(|end| format!("{before}{digits}{end}")));
        }
    }
    names
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn lists_hold_exactly_what_they_expand_to() {
        for (list, names, strangers) in [
            ("a,b", "a b", "ab a,b"),
            ("n[8-10,12]", "n8 n9 n10 n12", "n n1 n08 n11 n120"),
            ("n[08-10],x", "n08 n09 n10 x", "n8 n010"),
            ("r[1-2]-n[1,3]", "r1-n1 r1-n3 r2-n1 r2-n3", "r1 r1-n2"),
            ("n[1-2]0", "n10 n20", "n1 n100"),
        ] {
            assert_eq!(expand(list).join(" "), names);
            assert!(names.split(' ').all(|n| contains(list, n)), "{list}");
            assert!(!strangers.split(' ').any(|n| contains(list, n)), "{list}");
        }
    }
}
