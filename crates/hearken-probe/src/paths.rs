//! The paths that are built in.

/// A built-in path, with what follows its first segment.
pub(crate) enum Route<'a> {
    Live(&'a str),
    Ready(&'a str),
    Metrics,
    Explain(&'a str),
}

impl<'a> Route<'a> {
    pub(crate) fn of(path: &'a str) -> Option<Self> {
        let path = path.strip_prefix('/')?.trim_end_matches('/');
        match path.split_once('/').unwrap_or((path, "")) {
            ("livez", group) => Some(Self::Live(group)),
            ("readyz", group) => Some(Self::Ready(group)),
            ("metrics", "") => Some(Self::Metrics),
            ("explain", rest) => Some(Self::Explain(rest)),
            _ => None,
        }
    }
}
