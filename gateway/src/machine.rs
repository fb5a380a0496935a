//! How much memory the server can count on: the machine's, or less in a container or a systemd slice.

use std::path::Path;

pub fn memory() -> u64 {
    let machine = rustix::system::sysinfo();
    let total = machine.totalram * u64::from(machine.mem_unit);
    group_limit(|path| std::fs::read_to_string(path).ok()).map_or(total, |limit| limit.min(total))
}

/// The lowest limit of this process's control group and those above it, in either version of the interface.
fn group_limit(read: impl Fn(&Path) -> Option<String>) -> Option<u64> {
    let groups = read(Path::new("/proc/self/cgroup"))?;
    let limits = groups.lines().filter_map(|line| {
        let (root, file, group) = match line.split_once(':')?.1.split_once(":/")? {
            ("", group) => ("/sys/fs/cgroup", "memory.max", group),
            ("memory", group) => ("/sys/fs/cgroup/memory", "memory.limit_in_bytes", group),
            _ => return None,
        };
        let limit = |group| read(&Path::new(root).join(group).join(file))?.trim().parse().ok();
        Path::new(group).ancestors().filter_map(limit).min()
    });
    limits.min()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn limit_with(groups: &str, files: &[(&str, &str)]) -> Option<u64> {
        let files = [files, &[("/proc/self/cgroup", groups)]].concat();
        group_limit(|path| files.iter().find(|file| path == Path::new(file.0)).map(|file| file.1.into()))
    }

    #[test]
    fn the_lowest_limit_above_the_process_counts() {
        let nested = [("/sys/fs/cgroup/a/b/memory.max", "max\n"), ("/sys/fs/cgroup/a/memory.max", "700\n")];
        assert_eq!(limit_with("0::/a/b\n", &nested), Some(700));
        assert_eq!(limit_with("0::/c\n", &nested), None);
        assert_eq!(limit_with("0::/\n", &[("/sys/fs/cgroup/memory.max", "500\n")]), Some(500));
        let old = [("/sys/fs/cgroup/memory/memory.limit_in_bytes", "300\n")];
        assert_eq!(limit_with("5:cpu:/x\n4:memory:/docker/x\n0::/\n", &old), Some(300));
    }
}
