//! What `/proc` says about a server and its descendants.

use std::fs;
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::time::Duration;

use rustix::process::{Pid, Signal, kill_process};

/// A process that this test started, or a descendant of one. Its figures are 0 once it has gone.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Process {
    pid: u32,
}

impl Process {
    pub fn of(child: &std::process::Child) -> Process {
        Process { pid: child.id() }
    }

    pub fn pid(self) -> u32 {
        self.pid
    }

    /// A file of `/proc/PID`.
    pub fn read(self, file: &str) -> String {
        fs::read_to_string(format!("/proc/{}/{file}", self.pid)).unwrap_or_default()
    }

    /// The value on the `NAME:` line of such a file.
    pub fn field(self, file: &str, name: &str) -> Option<String> {
        self.read(file).lines().find_map(|line| Some(line.strip_prefix(name)?.strip_prefix(':')?.trim().into()))
    }

    fn entries(self, folder: &str) -> Vec<String> {
        let entries = fs::read_dir(format!("/proc/{}/{folder}", self.pid)).into_iter().flatten().flatten();
        entries.map(|entry| entry.file_name().display().to_string()).collect()
    }

    /// A file of each thread's folder.
    pub fn of_each_thread(self, file: &str) -> impl Iterator<Item = String> {
        self.entries("task").into_iter().map(move |thread| self.read(&format!("task/{thread}/{file}")))
    }

    pub fn children(self) -> Vec<Process> {
        let lists: String = self.of_each_thread("children").collect();
        lists.split_whitespace().map(|pid| Process { pid: pid.parse().unwrap() }).collect()
    }

    /// Children, their children and so on, zombies included.
    pub fn descendants(self) -> Vec<Process> {
        self.children().into_iter().flat_map(Process::family).collect()
    }

    /// This process and its descendants.
    pub fn family(self) -> Vec<Process> {
        [vec![self], self.descendants()].concat()
    }

    /// The name that `ps` shows.
    pub fn name(self) -> String {
        self.read("comm").trim_end().into()
    }

    /// One of a gateway's compilers, if any is running.
    pub fn compiler(self) -> Option<Process> {
        self.children().into_iter().find(|child| child.name().contains("compil"))
    }

    /// Its process group.
    pub fn group(self) -> Option<String> {
        self.field("status", "NSpgid")?.split_whitespace().next().map(String::from)
    }

    pub fn is_alive(self) -> bool {
        self.field("status", "State").is_some_and(|state| !state.starts_with(['Z', 'X']))
    }

    /// Does nothing to a process that has gone.
    pub fn signal(self, signal: Signal) {
        _ = kill_process(Pid::from_raw(self.pid as i32).unwrap(), signal);
    }

    /// Its real user.
    pub fn user(self) -> u32 {
        self.field("status", "Uid").unwrap().split_whitespace().next().unwrap().parse().unwrap()
    }

    /// The soft value of a limit, named as in `/proc/PID/limits`.
    pub fn limit(self, name: &str) -> String {
        self.read("limits").split_once(name).unwrap().1.split_whitespace().next().unwrap().into()
    }

    /// Sets the soft value of a limit, named as `prlimit` does. It acts as the process's own user, since the root of a
    /// container may lack the capability for another's.
    pub fn set_limit(self, name: &str, value: &str) {
        let group = self.field("status", "Gid").unwrap().split_whitespace().next().unwrap().parse().unwrap();
        let mut prlimit = Command::new("prlimit");
        prlimit.args([format!("--pid={}", self.pid), format!("--{name}={value}:")]).uid(self.user()).gid(group);
        crate::run(&mut prlimit).ok();
    }

    pub fn descriptors(self) -> usize {
        self.entries("fd").len()
    }

    /// A size in `/proc/PID/FILE`, in bytes.
    pub fn bytes(self, file: &str, name: &str) -> u64 {
        self.field(file, name).map_or(0, |size| size.trim_end_matches(" kB").parse::<u64>().unwrap() * 1024)
    }

    /// Its share of anonymous and shared memory, and its page tables: all that it costs but file-backed pages.
    pub fn memory(self) -> u64 {
        self.bytes("smaps_rollup", "Pss_Anon") + self.bytes("smaps_rollup", "Pss_Shmem") + self.bytes("status", "VmPTE")
    }

    /// The CPU time of the children that it has reaped, in whole ticks of 10 ms.
    pub fn reaped_cpu_time(self) -> Duration {
        let stat = self.read("stat");
        // `cutime` and `cstime`, counted from the end of the name, which may hold spaces.
        let fields = stat.rsplit(')').next().unwrap_or_default().split_whitespace().skip(13).take(2);
        fields.map(|ticks| Duration::from_millis(10) * ticks.parse::<u32>().unwrap()).sum()
    }

    /// The time that its present threads have spent on a CPU.
    pub fn cpu_time(self) -> Duration {
        let nanoseconds = self.of_each_thread("schedstat").filter_map(|line| line.split(' ').next()?.parse().ok());
        nanoseconds.map(Duration::from_nanos).sum()
    }
}
