//! Kubeconfigs. The entry point does no I/O, so no file, plugin or server that they name is touched.

use hearken_vault::fuzz_kubeconfig;

const SECRET: &str = "hunter2";

/// Reading gives the same verdict in each encoding, and an error quotes no token.
pub fn kubeconfig(input: &[u8]) {
    let read = |bytes: &[u8]| fuzz_kubeconfig(bytes).map_err(|error| format!("{error} {error:?}"));
    let verdict = read(input);
    let Ok(text) = str::from_utf8(input) else { return };
    if !text.starts_with('\u{feff}') {
        let utf_16 = "\u{feff}".encode_utf16().chain(text.encode_utf16());
        assert_eq!(read(&Vec::from_iter(utf_16.flat_map(u16::to_le_bytes))), verdict);
    }
    let is_token = text.matches(SECRET).count() == 1
        && text.lines().any(|line| line.trim().strip_prefix("token: ") == Some(SECRET));
    // Names are quoted on purpose, and a name that spans lines may swallow the token's.
    if let Some(message) = verdict.err().filter(|_| is_token) {
        assert!(!message.contains(SECRET) || message.contains(" is named "), "{message}");
    }
}
