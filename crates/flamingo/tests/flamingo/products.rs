//! Each folder of `flamingo-tests/products`, against the site that it brings.

use super::{Desk, repository};

#[test]
fn every_products_suite_passes() {
    let entries = repository().join("flamingo-tests/products").read_dir().unwrap();
    let folders: Vec<_> = entries.map(|entry| entry.unwrap().path()).filter(|path| path.is_dir()).collect();
    assert!(!folders.is_empty());
    for folder in folders {
        let ran = Desk::with("unused", "").flamingo(&format!("run {}", folder.display()));
        assert_eq!(ran.code, 0, "{}:\n{}", folder.display(), ran.text);
    }
}
