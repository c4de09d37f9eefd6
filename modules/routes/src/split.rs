//! Weighted rendezvous hashing. A client draws a lot for each upstream, and the best lot for its weight wins.
//!
//! A lot depends only on the client and the upstream's name. So when one weight rises, clients move to that
//! upstream and nowhere else, whatever the order of the list, and every instance agrees.

use phasegate_module::prelude::*;
use siphasher::sip::SipHasher13;

/// One entry of a rule's `split`.
#[derive(Deserialize)]
pub(crate) struct ShareConfig {
    upstream: Spanned<String>,
    /// Relative to the others. Zero takes nobody.
    weight: Spanned<u32>,
}

/// The upstreams of a split that have any weight. There is at least one.
pub(crate) struct Split(Box<[Share]>);

struct Share {
    upstream: UpstreamName,
    seed: u64,
    weight: u64,
}

impl Split {
    pub(crate) fn compile(
        config: &Spanned<Vec<ShareConfig>>,
        setup: &mut Setup,
    ) -> Result<Self, ConfigError> {
        if config.len() > MAX_SHARES {
            return Err(config.error(format!("a split may have {MAX_SHARES} upstreams")));
        }
        let mut shares = Vec::new();
        for (at, ShareConfig { upstream: name, weight }) in config.iter().enumerate() {
            let upstream = setup.upstream(name)?;
            if config[..at].iter().any(|earlier| earlier.upstream == *name) {
                return Err(name.error(format!("{:?} is in this split twice; add its weights up", **name)));
            } else if **weight > MAX_WEIGHT {
                return Err(weight.error(format!("a weight is at most {MAX_WEIGHT}")));
            } else if **weight > 0 {
                shares.push(Share { upstream, seed: hash(name.as_bytes()), weight: (**weight).into() });
            }
        }
        if shares.is_empty() {
            return Err(config.error("a split needs an upstream with a weight above 0"));
        }
        Ok(Self(shares.into()))
    }

    /// The upstream for the client whose key has this [`hash`].
    pub(crate) fn choose(&self, client: u64) -> &UpstreamName {
        let wait = |share: &&Share| {
            let lot = SipHasher13::new_with_keys(share.seed, 0).hash(&client.to_le_bytes());
            ((exponential(lot) << 24) / share.weight, share.seed)
        };
        &self.0.iter().min_by_key(wait).expect("`compile` refuses a split without weight").upstream
    }
}

/// The same in every build and on every machine, or a restart would move clients.
pub(crate) fn hash(key: &[u8]) -> u64 {
    SipHasher13::new().hash(key)
}

/// `-log2(lot / 2^64)`, with 32 bits after the point. Of such numbers, each divided by a weight, the least is
/// each one's in proportion to that weight. `core` has no logarithm, and integers round alike everywhere.
fn exponential(lot: u64) -> u64 {
    let zeros = (lot | 1).leading_zeros();
    // From 1 up to 2, with 63 bits after the point. Squaring it doubles its logarithm, which gives the next bit.
    let mut mantissa = (lot | 1) << zeros;
    let mut fraction = 0;
    for _ in 0..32 {
        let square = u128::from(mantissa) * u128::from(mantissa);
        let bit = (square >> 127) as u64;
        mantissa = (square >> (63 + bit)) as u64;
        fraction = fraction << 1 | bit;
    }
    (u64::from(zeros + 1) << 32) - fraction
}

const MAX_SHARES: usize = 64;
const MAX_WEIGHT: u32 = 1_000_000;

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_logarithm_is_right_to_its_last_bits() {
        for lot in [1, 3, 12_345_678_901, 1 << 63, 0xb504_f333_f9de_6484, u64::MAX] {
            let expected = 64.0 - (lot as f64).log2();
            assert!((exponential(lot) as f64 / 2f64.powi(32) - expected).abs() < 1e-9, "{lot}");
        }
    }
}
