//! The releases of NGINX whose structs are known to be laid out as `nginx` declares them.
//!
//! To add one, compare the starts of `ngx_http_request_s`, `ngx_pool_cleanup_s` and `ngx_module_s` in its source
//! with `RequestStart`, `Cleanup` and `ModuleStart`.

/// Each branch 1.N, with its last verified release. Those before it in the branch are verified too.
const VERIFIED: [(usize, usize); 16] = [
    (16, 1),
    (17, 10),
    (18, 0),
    (19, 10),
    (20, 2),
    (21, 6),
    (22, 1),
    (23, 4),
    (24, 0),
    (25, 5),
    (26, 3),
    (27, 5),
    (28, 3),
    (29, 8),
    (30, 4),
    (31, 4),
];

/// `version` is as NGINX writes it: 1022001 for 1.22.1.
pub(crate) fn check(version: usize) -> Result<(), String> {
    let major = version / 1_000_000;
    let minor = version / 1000 % 1000;
    let patch = version % 1000;
    if major == 1 && VERIFIED.iter().any(|&(branch, last)| branch == minor && patch <= last) {
        return Ok(());
    }
    let known = VERIFIED.map(|(branch, last)| format!("1.{branch}.{last}")).join(", ");
    Err(format!(
        "this library reads NGINX's memory, and has not been verified with NGINX {major}.{minor}.{patch}; \
         use a newer library, or one of these releases or an earlier one of its branch: {known}"
    ))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_verified_releases_load() {
        assert_eq!([1_016_000, 1_022_001, 1_031_004].map(check), [Ok(()), Ok(()), Ok(())]);
        for (version, named) in [(1_015_012, "1.15.12"), (1_022_002, "1.22.2"), (2_022_001, "2.22.1")] {
            assert!(check(version).unwrap_err().contains(&format!("not been verified with NGINX {named};")));
        }
    }
}
