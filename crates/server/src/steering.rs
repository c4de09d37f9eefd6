//! The classic BPF program by which the kernel chooses among a listener's `SO_REUSEPORT` sockets.

use libc::{
    BPF_A, BPF_ABS, BPF_ALU, BPF_JEQ, BPF_JMP, BPF_K, BPF_LD, BPF_MOD, BPF_RET, BPF_W, SKF_AD_CPU,
    SKF_AD_OFF, SKF_AD_RANDOM, sock_filter,
};

/// A connection that arrives on `cpus[n]` goes to socket `n`, and any other to one of the first `workers` at
/// random. So sockets that are left from a generation with more workers get nothing new.
pub(crate) fn program(cpus: &[usize], workers: usize) -> Vec<sock_filter> {
    let step = |code: u32, k: u32| sock_filter { code: code as u16, jt: 0, jf: 0, k };
    let load = |what: i32| step(BPF_LD | BPF_W | BPF_ABS, (SKF_AD_OFF + what) as u32);
    let mut program = vec![load(SKF_AD_CPU)];
    for (socket, &cpu) in cpus.iter().enumerate() {
        let skip_unless_equal = sock_filter { jf: 1, ..step(BPF_JMP | BPF_JEQ | BPF_K, cpu as u32) };
        program.extend([skip_unless_equal, step(BPF_RET | BPF_K, socket as u32)]);
    }
    program.extend([
        load(SKF_AD_RANDOM),
        step(BPF_ALU | BPF_MOD | BPF_K, workers as u32),
        step(BPF_RET | BPF_A, 0),
    ]);
    program
}
