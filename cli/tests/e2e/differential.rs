//! Rollback against its oracle, a fresh instantiation, on generated guests that write, grow, trap and time out.

use harness::{Server, wat_component};
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use wasmtime::{Engine, Instance, Module, Store};

const GUESTS: u64 = 12;
const PROGRAMS: usize = 24;
const CALLS: usize = 150;
/// The one program of each guest that never ends.
const ENDLESS: usize = 1;

#[test]
fn generated_guests_answer_as_fresh_instances_do() {
    let server = Server::start();
    let engine = Engine::default();
    let (mut answers, mut traps) = (0, 0);
    for seed in 0..GUESTS {
        let mut random = StdRng::seed_from_u64(seed);
        let (fields, function) = (guest(&mut random), format!("generated-{seed}"));
        server.try_deploy(wat_component("generated", "", &fields), &function, &["--cpu", "100ms"]).ok();
        let module = Module::new(&engine, wat::parse_str(format!("(module {fields})")).unwrap()).unwrap();

        for call in 0..CALLS {
            let program =
                if call % 60 == 20 { ENDLESS } else { random.random_range(ENDLESS + 1..=PROGRAMS) % PROGRAMS };
            println!("guest {seed}, call {call}, program {program}");
            let reply = server.get(&function, &format!("/{program}"));
            if program == ENDLESS {
                reply.assert_outcome(504, "cpu-limit");
            } else if let Some(expected) = in_a_fresh_instance(&module, program) {
                assert_eq!(reply.number(), expected);
                answers += 1;
            } else {
                reply.assert_outcome(500, "trap");
                traps += 1;
            }
        }
    }
    assert!(answers > 400 && traps > 200, "the generator is lopsided: {answers} answers, {traps} traps");
}

fn in_a_fresh_instance(module: &Module, program: usize) -> Option<i64> {
    let mut store = Store::new(module.engine(), ());
    let instance = Instance::new(&mut store, module, &[]).unwrap();
    instance.get_typed_func(&mut store, "run").unwrap().call(&mut store, program as i64).ok()
}

/// A module whose `run(N)` does program N and returns a hash of all its state. Program 0 does nothing.
fn guest(random: &mut StdRng) -> String {
    let pages = random.random_range(1..20);
    let data: String = (0..random.random_range(..6u32))
        .map(|_| {
            format!(
                r#"(data (i32.const {}) "{}")"#,
                random.random_range(1024..pages * 65536 - 9000),
                "data".repeat(random.random_range(..2000usize))
            )
        })
        .collect();
    let start = if random.random() { steps(random, 6) } else { String::new() };
    let programs: String = (1..PROGRAMS)
        .map(|number| {
            let body = steps(random, 12);
            let body = if number == ENDLESS { format!("(loop {body} (br 0))") } else { body + ending(random) };
            format!("(if (i64.eq (local.get 0) (i64.const {number})) (then {body}))\n")
        })
        .collect();
    format!(
        r#"(memory (export "memory") {pages} 64) {data}
        (data $passive "only until it is dropped")
        (global $global (mut i64) (i64.const 1))
        (table $table 3 2000 funcref)
        (elem (i32.const 1) $seven)
        (func $seven (result i64) (i64.const 7))
        (func $deep (call $deep) (global.set $global (i64.const 0)))
        (func $end (result i32) (i32.shl (memory.size) (i32.const 16)))
        ;; Somewhere past the first KiB, with room for 32 KiB.
        (func $at (param i32) (result i32)
          (i32.add (i32.const 1024) (i32.rem_u (local.get 0) (i32.sub (call $end) (i32.const 33792)))))
        (func $mix (param i64) (global.set $global
          (i64.rotl (i64.mul (i64.xor (global.get $global) (local.get 0)) (i64.const 0x100000001b3)) (i64.const 17))))
        (func $start {start}) (start $start)
        (func (export "run") (param i64) (result i64) (local $at i32)
          {programs}
          (local.set $at (i32.const 1024))
          (loop
            (call $mix (i64.load (local.get $at)))
            (br_if 0 (i32.lt_u (local.tee $at (i32.add (local.get $at) (i32.const 8))) (call $end))))
          (local.set $at (i32.const 0))
          (loop
            (call $mix (i64.extend_i32_u (ref.is_null (table.get $table (local.get $at)))))
            (br_if 0 (i32.lt_u (local.tee $at (i32.add (local.get $at) (i32.const 1))) (table.size $table))))
          (global.get $global))"#
    )
}

/// Instructions that change state and can't trap.
fn steps(random: &mut StdRng, at_most: usize) -> String {
    let count = random.random_range(1..=at_most);
    let step = |_| {
        let [to, from] = [(); 2].map(|()| format!("(call $at (i32.const {}))", random.random::<u32>()));
        let (value, length) = (random.random::<u32>(), random.random_range(..32768u32));
        let slot = format!("(i32.rem_u (i32.const {value}) (table.size $table))");
        match random.random_range(0..9) {
            0 | 1 => format!("(i64.store {to} (i64.const {value}))"),
            2 => format!("(memory.fill {to} (i32.const {value}) (i32.const {length}))"),
            3 => format!("(memory.copy {to} {from} (i32.const {length}))"),
            4 => format!("(call $mix (i64.extend_i32_s (memory.grow (i32.const {}))))", value % 24),
            5 => format!(
                "(call $mix (i64.extend_i32_s (table.grow $table (ref.func $seven) (i32.const {}))))",
                value % 900
            ),
            6 => format!("(table.set $table {slot} (ref.null func))"),
            7 => format!("(table.set $table {slot} (ref.func $seven))"),
            _ => format!("(call $mix (i64.load {from}))"),
        }
    };
    (0..count).map(step).collect()
}

/// An instruction that may trap, or that makes a later one trap if rollback misses it.
fn ending(random: &mut StdRng) -> &'static str {
    const ENDINGS: [&str; 8] = [
        "unreachable",
        "(call $deep)",
        "(i64.store (call $end) (i64.const 1))",
        "(call $mix (i64.load (i32.sub (call $end) (i32.const 7))))",
        "(drop (table.get $table (table.size $table)))",
        "(call $mix (call_indirect $table (result i64) (i32.const 1)))",
        "(data.drop $passive)",
        "(memory.init $passive (i32.const 2048) (i32.const 0) (i32.const 20)) (data.drop $passive)",
    ];
    ENDINGS.get(random.random_range(0..16)).unwrap_or(&"")
}
