;; Makes a wasi:http component of a core module, for guests that Rust can't express. The harness puts the module's
;; fields where the GUEST comment is. The module may import "host" "random" (result i64). It exports "memory", whose
;; first KiB belongs to this file, and "run" (param i64) (result i64). A request for /N answers with the eight
;; little-endian bytes of run(N).
(component $self
  ;; IMPORTS
  (import "wasi:random/random@0.2.0" (instance $random (export "get-random-u64" (func (result u64)))))
  (import "wasi:io/error@0.2.0" (instance $errors (export "error" (type (sub resource)))))
  (alias export $errors "error" (type $error))
  (import "wasi:io/streams@0.2.0" (instance $streams
    (export "output-stream" (type $stream (sub resource)))
    (alias outer $self $error (type $outer-error))
    (export "error" (type $error (eq $outer-error)))
    (type $failure' (variant (case "last-operation-failed" (own $error)) (case "closed")))
    (export "stream-error" (type $failure (eq $failure')))
    (export "[method]output-stream.blocking-write-and-flush"
      (func (param "self" (borrow $stream)) (param "contents" (list u8)) (result (result (error $failure)))))))
  (alias export $streams "output-stream" (type $stream))
  (import "wasi:http/types@0.2.0" (instance $http
    (alias outer $self $stream (type $outer-stream))
    (export "output-stream" (type $stream (eq $outer-stream)))
    (export "fields" (type $fields (sub resource)))
    (export "incoming-request" (type $request (sub resource)))
    (export "outgoing-response" (type $response (sub resource)))
    (export "outgoing-body" (type $body (sub resource)))
    (export "response-outparam" (type $out (sub resource)))
    (type $dns' (record (field "rcode" (option string)) (field "info-code" (option u16))))
    (export "DNS-error-payload" (type $dns (eq $dns')))
    (type $alert' (record (field "alert-id" (option u8)) (field "alert-message" (option string))))
    (export "TLS-alert-received-payload" (type $alert (eq $alert')))
    (type $size' (record (field "field-name" (option string)) (field "field-size" (option u32))))
    (export "field-size-payload" (type $size (eq $size')))
    (type $code' (variant
      (case "DNS-timeout") (case "DNS-error" $dns) (case "destination-not-found") (case "destination-unavailable")
      (case "destination-IP-prohibited") (case "destination-IP-unroutable") (case "connection-refused")
      (case "connection-terminated") (case "connection-timeout") (case "connection-read-timeout")
      (case "connection-write-timeout") (case "connection-limit-reached") (case "TLS-protocol-error")
      (case "TLS-certificate-error") (case "TLS-alert-received" $alert) (case "HTTP-request-denied")
      (case "HTTP-request-length-required") (case "HTTP-request-body-size" (option u64))
      (case "HTTP-request-method-invalid") (case "HTTP-request-URI-invalid") (case "HTTP-request-URI-too-long")
      (case "HTTP-request-header-section-size" (option u32)) (case "HTTP-request-header-size" (option $size))
      (case "HTTP-request-trailer-section-size" (option u32)) (case "HTTP-request-trailer-size" $size)
      (case "HTTP-response-incomplete") (case "HTTP-response-header-section-size" (option u32))
      (case "HTTP-response-header-size" $size) (case "HTTP-response-body-size" (option u64))
      (case "HTTP-response-trailer-section-size" (option u32)) (case "HTTP-response-trailer-size" $size)
      (case "HTTP-response-transfer-coding" (option string)) (case "HTTP-response-content-coding" (option string))
      (case "HTTP-response-timeout") (case "HTTP-upgrade-failed") (case "HTTP-protocol-error")
      (case "loop-detected") (case "configuration-error") (case "internal-error" (option string))))
    (export "error-code" (type $code (eq $code')))
    (export "[method]incoming-request.path-with-query" (func (param "self" (borrow $request)) (result (option string))))
    (export "[constructor]fields" (func (result (own $fields))))
    (export "[constructor]outgoing-response" (func (param "headers" (own $fields)) (result (own $response))))
    (export "[method]outgoing-response.body" (func (param "self" (borrow $response)) (result (result (own $body)))))
    (export "[method]outgoing-body.write" (func (param "self" (borrow $body)) (result (result (own $stream)))))
    (export "[static]outgoing-body.finish"
      (func (param "this" (own $body)) (param "trailers" (option (own $fields))) (result (result (error $code)))))
    (export "[static]response-outparam.set"
      (func (param "param" (own $out)) (param "response" (result (own $response) (error $code)))))))
  (alias export $http "incoming-request" (type $request))
  (alias export $http "response-outparam" (type $out))

  (core module $guest
    ;; GUEST
  )
  (core func $draw (canon lower (func $random "get-random-u64")))
  (core instance $guest (instantiate $guest (with "host" (instance (export "random" (func $draw))))))
  (alias core export $guest "memory" (core memory $memory))

  ;; Results go to address 0, the answer to 128, and the only string, the path, to 256.
  (core module $allocator (func (export "realloc") (param i32 i32 i32 i32) (result i32) (i32.const 256)))
  (core instance $allocator (instantiate $allocator))
  (alias core export $allocator "realloc" (core func $realloc))
  (core func $path
    (canon lower (func $http "[method]incoming-request.path-with-query") (memory $memory) (realloc $realloc)))
  (core func $fields (canon lower (func $http "[constructor]fields")))
  (core func $response (canon lower (func $http "[constructor]outgoing-response")))
  (core func $body (canon lower (func $http "[method]outgoing-response.body") (memory $memory)))
  (core func $set (canon lower (func $http "[static]response-outparam.set") (memory $memory)))
  (core func $open (canon lower (func $http "[method]outgoing-body.write") (memory $memory)))
  (core func $write (canon lower (func $streams "[method]output-stream.blocking-write-and-flush") (memory $memory)))
  (core func $close (canon resource.drop $stream))
  (core func $finish (canon lower (func $http "[static]outgoing-body.finish") (memory $memory) (realloc $realloc)))

  (core module $handler
    (import "guest" "memory" (memory 1))
    (import "guest" "run" (func $run (param i64) (result i64)))
    (import "host" "path" (func $path (param i32 i32)))
    (import "host" "fields" (func $fields (result i32)))
    (import "host" "response" (func $response (param i32) (result i32)))
    (import "host" "body" (func $body (param i32 i32)))
    (import "host" "set" (func $set (param i32 i32 i32 i32 i64 i32 i32 i32 i32)))
    (import "host" "open" (func $open (param i32 i32)))
    (import "host" "write" (func $write (param i32 i32 i32 i32)))
    (import "host" "close" (func $close (param i32)))
    (import "host" "finish" (func $finish (param i32 i32 i32 i32)))
    (func $number (param $request i32) (result i64) (local $at i32) (local $number i64)
      (call $path (local.get $request) (i32.const 0))
      (loop $digits
        (local.set $at (i32.add (local.get $at) (i32.const 1)))
        (if (i32.lt_u (local.get $at) (i32.load (i32.const 8))) (then
          (local.set $number (i64.add (i64.mul (local.get $number) (i64.const 10))
                                      (i64.and (i64.load8_u offset=256 (local.get $at)) (i64.const 15))))
          (br $digits))))
      (local.get $number))
    (func (export "handle") (param $request i32) (param $out i32) (local $response i32) (local $body i32)
      (local $stream i32)
      (i64.store (i32.const 128) (call $run (call $number (local.get $request))))
      (call $body (local.tee $response (call $response (call $fields))) (i32.const 0))
      (local.set $body (i32.load (i32.const 4)))
      (call $set (local.get $out) (i32.const 0) (local.get $response)
        (i32.const 0) (i64.const 0) (i32.const 0) (i32.const 0) (i32.const 0) (i32.const 0))
      (call $open (local.get $body) (i32.const 0))
      (call $write (local.tee $stream (i32.load (i32.const 4))) (i32.const 128) (i32.const 8) (i32.const 0))
      (call $close (local.get $stream))
      (call $finish (local.get $body) (i32.const 0) (i32.const 0) (i32.const 0))))
  (core instance $handler (instantiate $handler
    (with "guest" (instance $guest))
    (with "host" (instance
      (export "path" (func $path)) (export "fields" (func $fields)) (export "response" (func $response))
      (export "body" (func $body)) (export "set" (func $set)) (export "open" (func $open))
      (export "write" (func $write)) (export "close" (func $close)) (export "finish" (func $finish))))))

  (func $handle (param "request" (own $request)) (param "response-out" (own $out))
    (canon lift (core func $handler "handle")))
  (instance $exports (export "handle" (func $handle)))
  (export "wasi:http/incoming-handler@0.2.0" (instance $exports)))
