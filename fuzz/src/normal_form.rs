use phasegate_http_head::{
    host,
    path::{self, Reading},
};

/// The normal form of a host or a path is its own normal form, and a path never climbs.
pub fn normal_form(input: &[u8]) -> bool {
    let (mut form, mut again) = (String::new(), String::new());
    if let Some(raw) = str::from_utf8(input).ok().filter(|raw| raw.starts_with('/')) {
        let reading = path::normalize(raw, &mut form);
        for resolved in [&form, &path::read_plainly(raw)] {
            assert!(resolved.starts_with('/') && !resolved.contains("//"), "{resolved}");
            assert!(!resolved.split('/').any(|segment| matches!(segment, "." | "..")), "{resolved}");
        }
        assert!(!form.contains(|c: char| c.is_ascii_control() || matches!(c, '\\' | ';')), "{form}");
        if reading == Reading::Invalid {
            return false;
        }
        let mut encoded = String::new();
        path::encode(&form, &mut encoded);
        for spelling in [&form, &encoded] {
            assert_eq!((path::normalize(spelling, &mut again), &again), (Reading::Clear, &form));
        }
        return true;
    }
    let lenient = host::read_leniently(input);
    if host::normalize(input, &mut form).is_err() {
        return false;
    }
    assert_eq!((host::normalize(form.as_bytes(), &mut again), &again), (Ok(()), &form));
    assert!(form.starts_with('[') || lenient.as_ref() == Some(&form), "{form} is also {lenient:?}");
    true
}
