//! The `traceparent` header of W3C Trace Context.

use http::HeaderMap;

const HEADER: &str = "traceparent";

/// A span's place in its trace.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Context {
    pub trace: u128,
    pub span: u64,
    pub parent: Option<u64>,
    pub is_sampled: bool,
}

impl Context {
    /// Starts a span under the one that `headers` name, or else under `outer`, and has them name it instead. A new
    /// trace is sampled with the probability `ratio`.
    pub(super) fn join(headers: &mut HeaderMap, outer: Option<Context>, ratio: f64) -> Context {
        let mut values = headers.get_all(HEADER).iter();
        let named = values.next().filter(|_| values.next().is_none()).and_then(|value| parse(value.to_str().ok()?));
        if named.is_none() {
            headers.remove("tracestate");
        }
        let parent = named.or(outer);
        let context = Context {
            trace: parent.map_or_else(|| rand::random_range(1..=u128::MAX), |parent| parent.trace),
            span: rand::random_range(1..=u64::MAX),
            parent: parent.map(|parent| parent.span),
            is_sampled: parent.map_or_else(|| rand::random::<f64>() < ratio, |parent| parent.is_sampled),
        };
        let value = format!("00-{:032x}-{:016x}-{:02x}", context.trace, context.span, u8::from(context.is_sampled));
        headers.insert(HEADER, value.try_into().expect("hex digits are valid in a header"));
        context
    }
}

fn parse(value: &str) -> Option<Context> {
    let mut fields = value.split('-');
    let mut field = |digits: usize| {
        let is_hex =
            |field: &&str| field.len() == digits && field.bytes().all(|byte| b"0123456789abcdef".contains(&byte));
        u128::from_str_radix(fields.next().filter(is_hex)?, 16).ok()
    };
    let (version, trace, span, flags) = (field(2)?, field(32)?, field(16)? as u64, field(2)?);
    // Only later versions may have more fields.
    let is_valid = version != 0xff && trace != 0 && span != 0 && (version > 0 || fields.next().is_none());
    is_valid.then_some(Context { trace, span, parent: None, is_sampled: flags & 1 == 1 })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_well_formed_header_continues_a_trace() {
        let (trace, span) = (format!("{:032x}", 0xabc), format!("{:016x}", 0xdef));
        let expected = Context { trace: 0xabc, span: 0xdef, parent: None, is_sampled: true };
        assert_eq!(parse(&format!("00-{trace}-{span}-01")), Some(expected));
        assert_eq!(parse(&format!("01-{trace}-{span}-02-more")), Some(Context { is_sampled: false, ..expected }));
        let wrong = [
            format!("00-{trace}-{span}-01-more"),
            format!("ff-{trace}-{span}-01"),
            format!("00-{}-{span}-01", trace.to_uppercase()),
            format!("00-{:032}-{span}-01", 0),
            format!("00-{trace}-{:016}-01", 0),
            format!("00-{trace}-{span}-+1"),
            format!("00-{trace}-{span}"),
        ];
        wrong.iter().for_each(|value| assert_eq!(parse(value), None, "{value}"));
    }

    #[test]
    fn the_ratio_decides_only_for_new_traces() {
        let mut headers = HeaderMap::new();
        let root = Context::join(&mut headers, None, 0.0);
        let child = Context::join(&mut headers, None, 1.0);
        assert_eq!((child.trace, child.parent, child.is_sampled), (root.trace, Some(root.span), false));
        assert!(Context::join(&mut HeaderMap::new(), None, 1.0).is_sampled);
    }
}
