//! Forbidding system calls, as a container may.

use libc::{BPF_ABS, BPF_JEQ, BPF_JMP, BPF_LD, BPF_RET, BPF_W, sock_filter, sock_fprog};

/// Makes these calls fail in this thread, and in those that it starts.
pub fn deny_calls(calls: &[libc::c_long]) {
    let step = |code: u32, jt, k| sock_filter { code: code as u16, jt, jf: 0, k };
    let number = std::mem::offset_of!(libc::seccomp_data, nr) as u32;
    let mut filter = vec![step(BPF_LD | BPF_W | BPF_ABS, 0, number)];
    for (index, &call) in calls.iter().enumerate() {
        filter.push(step(BPF_JMP | BPF_JEQ, (calls.len() - index) as u8, call as u32));
    }
    filter.push(step(BPF_RET, 0, libc::SECCOMP_RET_ALLOW));
    filter.push(step(BPF_RET, 0, libc::SECCOMP_RET_ERRNO | libc::EPERM as u32));
    let program = sock_fprog { len: filter.len() as u16, filter: filter.as_mut_ptr() };
    rustix::thread::set_no_new_privs(true).unwrap();
    // SAFETY: the kernel copies the program, which lives through the call.
    let result = unsafe {
        libc::prctl(libc::PR_SET_SECCOMP, libc::SECCOMP_MODE_FILTER as libc::c_ulong, &program)
    };
    assert_eq!(result, 0, "{}", std::io::Error::last_os_error());
}
