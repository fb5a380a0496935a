//! Every decoder that the gateway runs on a noodle's bytes.

use protocol::{BucketRequest, Finding, Up, head};

/// The input is a frame. Whatever is accepted must mean the same once it has been encoded again.
pub fn check(input: &[u8]) {
    if let Some((finding, _)) = protocol::decode::<Finding>(input.to_vec()) {
        assert_eq!(protocol::decode(protocol::encode_large(&finding)), Some((finding, Default::default())));
    }
    let Some((message, tail)) = protocol::decode::<Up>(input.to_vec()) else { return };
    assert!(input.ends_with(&tail));
    assert_eq!(protocol::decode(protocol::encode(&message, &mut [0; _]).to_vec()), Some((message, Default::default())));

    if let Ok(request) = BucketRequest::decode(&tail) {
        assert_eq!(BucketRequest::decode(&protocol::encode_large(&request)), Ok(request));
    }
    if let Some(headers) = head::headers(tail.clone()) {
        // A line break would let a function add headers, or a whole response, of its own.
        assert!(headers.values().flat_map(|value| value.as_bytes()).all(|byte| !b"\r\n\0".contains(byte)));
        assert_eq!(head::headers(head::of_headers(&headers).into()), Some(headers));
    }
    if let Some(request) = head::request(tail) {
        let (uri, mut again) = (request.uri(), Vec::new());
        assert!(!uri.to_string().contains(['\r', '\n', ' ']));
        head::put_target(
            &mut again,
            request.method(),
            uri.scheme_str().unwrap(),
            uri.authority().unwrap().as_str(),
            uri,
        );
        head::put_headers(&mut again, request.headers());
        let again = head::request(again.into()).unwrap();
        assert_eq!((again.method(), again.uri(), again.headers()), (request.method(), uri, request.headers()));
    }
}
