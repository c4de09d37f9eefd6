//! The fuzz target for a collector's answers.

use super::otlp::rejected_spans;

/// A collector's count of rejected spans reads the same when it is written in the shortest way.
pub fn collector(input: &[u8]) -> bool {
    let Some(count) = rejected_spans(input) else { return false };
    let mut answer = vec![0x0a, 0, 0x08];
    let mut rest = count;
    while rest >= 0x80 {
        answer.push(rest as u8 | 0x80);
        rest >>= 7;
    }
    answer.push(rest as u8);
    answer[1] = answer.len() as u8 - 2;
    assert_eq!(rejected_spans(&answer), Some(count));
    true
}
