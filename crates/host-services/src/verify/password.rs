//! The password hashes of htpasswd files.
//!
//! SHA-crypt is Apache's apr1 with another digest and another start, so the two share their rounds and their
//! encoding here.

use aws_lc_rs::{constant_time::verify_slices_are_equal, digest};
use base64::{Engine, engine::general_purpose::STANDARD};
use phasegate_module::effect::{PasswordHash, PasswordScheme};

pub(super) fn holds(written: &str, password: &[u8]) -> bool {
    let Ok(hash) = PasswordHash::parse(written) else { return false };
    // Every hash here was made from a C string, and bcrypt would take "a\0a" for "a".
    if password.len() > MAX_PASSWORD || password.contains(&0) {
        return false;
    }
    let salt = hash.salt.as_bytes();
    let computed = match hash.scheme {
        PasswordScheme::Bcrypt => return bcrypt::verify(password, written).unwrap_or(false),
        PasswordScheme::Sha1 => STANDARD.encode(digest::digest(&digest::SHA1_FOR_LEGACY_USE_ONLY, password)),
        PasswordScheme::Apr1 => encode(&apr1(password, salt, hash.cost), APR1_ORDER),
        PasswordScheme::Sha256Crypt => {
            let order = (0..10).flat_map(|at| rotated([at, at + 10, at + 20], 3 - at % 3));
            encode(&sha_crypt(&digest::SHA256, password, salt, hash.cost), order.chain([31, 30]))
        }
        PasswordScheme::Sha512Crypt => {
            let order = (0..21).flat_map(|at| rotated([at, at + 21, at + 42], at % 3));
            encode(&sha_crypt(&digest::SHA512, password, salt, hash.cost), order.chain([63]))
        }
        _ => return false,
    };
    verify_slices_are_equal(computed.as_bytes(), hash.digest.as_bytes()).is_ok()
}

fn apr1(password: &[u8], salt: &[u8], rounds: u32) -> Vec<u8> {
    let hash = |input: &[u8]| md5::compute(input).to_vec();
    let other = hash(&[password, salt, password].concat());
    let mut start = [password, b"$apr1$", salt, &cycled(&other, password.len())].concat();
    start.extend(bits(password.len()).map(|is_set| if is_set { 0 } else { password[0] }));
    stretch(hash, hash(&start), password, salt, rounds)
}

fn sha_crypt(algorithm: &'static digest::Algorithm, password: &[u8], salt: &[u8], rounds: u32) -> Vec<u8> {
    let hash = |input: &[u8]| digest::digest(algorithm, input).as_ref().to_vec();
    let other = hash(&[password, salt, password].concat());
    let mut start = [password, salt, &cycled(&other, password.len())].concat();
    start.extend(bits(password.len()).flat_map(|is_set| if is_set { &other[..] } else { password }));
    let first = hash(&start);
    let password = cycled(&hash(&password.repeat(password.len())), password.len());
    let salt = cycled(&hash(&salt.repeat(16 + usize::from(first[0]))), salt.len());
    stretch(hash, first, &password, &salt, rounds)
}

fn stretch(
    hash: impl Fn(&[u8]) -> Vec<u8>,
    first: Vec<u8>,
    password: &[u8],
    salt: &[u8],
    rounds: u32,
) -> Vec<u8> {
    (0..rounds).fold(first, |last, round| {
        let (front, back) = if round % 2 == 1 { (password, &last[..]) } else { (&last[..], password) };
        let salt = if round % 3 == 0 { &[] } else { salt };
        let middle = if round % 7 == 0 { &[] } else { password };
        hash(&[front, salt, middle, back].concat())
    })
}

/// Takes the bytes in `order`, three at a time, and writes each group from its lowest six bits up.
fn encode(digest: &[u8], order: impl IntoIterator<Item = usize>) -> String {
    const ALPHABET: &[u8; 64] = b"./0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz";
    let bytes: Vec<u8> = order.into_iter().map(|at| digest[at]).collect();
    let digits = |group: &[u8]| {
        let number = group.iter().fold(0, |number, &byte| (number << 8) | usize::from(byte));
        (0..=group.len()).map(move |place| char::from(ALPHABET[(number >> (6 * place)) & 63]))
    };
    bytes.chunks(3).flat_map(digits).collect()
}

fn cycled(bytes: &[u8], length: usize) -> Vec<u8> {
    bytes.iter().copied().cycle().take(length).collect()
}

/// From the lowest to the highest that is set.
fn bits(number: usize) -> impl Iterator<Item = bool> {
    (0..usize::BITS - number.leading_zeros()).map(move |place| (number >> place) & 1 == 1)
}

fn rotated(mut group: [usize; 3], left: usize) -> [usize; 3] {
    group.rotate_left(left);
    group
}

const APR1_ORDER: [usize; 16] = [0, 6, 12, 1, 7, 13, 2, 8, 14, 3, 9, 15, 4, 10, 5, 11];
/// `htpasswd` takes no more, and SHA-crypt's work grows with the length.
const MAX_PASSWORD: usize = 256;
