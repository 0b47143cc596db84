//! What the compiler says about the likeliest mistakes in a handler's signature.
//!
//! After a change to the API or the toolchain, run with `TRYBUILD=overwrite` and read the diff.

#[test]
fn a_wrong_signature_gets_a_readable_message() {
    trybuild::TestCases::new().compile_fail("tests/signatures/wrong/*.rs");
}
