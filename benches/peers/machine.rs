//! The two cores that a run uses, and the hardware that its figures belong to.

use std::fs;

use anyhow::{Result, bail, ensure};
use nix::{
    sched::{CpuSet, sched_getaffinity, sched_setaffinity},
    sys::resource::{Resource, getrlimit, setrlimit},
    unistd::Pid,
};

/// A proxy may hold two sockets for each idle connection.
const OPEN_FILES: u64 = 16_000;

pub struct Machine {
    pub load_core: usize,
    pub proxy_core: usize,
    /// A second core for the proxy. With only two, it is the load's.
    pub spare_core: usize,
    cores: usize,
}

impl Machine {
    /// Pins this thread, and raises the limit on open files for it and its children.
    pub fn claim() -> Result<Self> {
        let this = Pid::from_raw(0);
        let allowed = sched_getaffinity(this)?;
        let cores: Vec<usize> =
            (0..CpuSet::count()).filter(|&core| allowed.is_set(core) == Ok(true)).collect();
        let [load_core, _, ..] = cores[..] else { bail!("the benchmark needs two cores") };
        // Two threads of one core would slow each other down.
        let apart = cores[1..].iter().copied().find(|&core| siblings(core) != siblings(load_core));
        let proxy_core = apart.unwrap_or(cores[1]);
        let spare_core = cores[1..].iter().copied().find(|&core| core != proxy_core).unwrap_or(load_core);

        let mut only = CpuSet::new();
        only.set(load_core)?;
        sched_setaffinity(this, &only)?;

        let (_, most) = getrlimit(Resource::RLIMIT_NOFILE)?;
        ensure!(
            most >= OPEN_FILES,
            "the benchmark needs {OPEN_FILES} open files, and `ulimit -Hn` is {most}"
        );
        setrlimit(Resource::RLIMIT_NOFILE, OPEN_FILES, most)?;
        Ok(Self { load_core, proxy_core, spare_core, cores: cores.len() })
    }

    pub fn describe(&self) -> String {
        let model =
            proc_field("/proc/cpuinfo", "model name").unwrap_or_else(|| std::env::consts::ARCH.into());
        let gib = proc_kib("/proc/meminfo", "MemTotal").unwrap_or(0) as f64 / f64::from(1 << 20);
        let kernel = fs::read_to_string("/proc/sys/kernel/osrelease").unwrap_or_default();
        let flags = proc_field("/proc/cpuinfo", "flags").unwrap_or_default();
        let cores = if flags.contains("hypervisor") { "virtual cores" } else { "cores" };
        format!("{model}, {} {cores}, {gib:.0} GiB, Linux {}", self.cores, kernel.trim())
    }
}

fn siblings(core: usize) -> Option<String> {
    fs::read_to_string(format!("/sys/devices/system/cpu/cpu{core}/topology/thread_siblings_list")).ok()
}

/// The value of the first `name: value` line.
pub fn proc_field(path: &str, name: &str) -> Option<String> {
    let text = fs::read_to_string(path).ok()?;
    let (_, value) =
        text.lines().filter_map(|line| line.split_once(':')).find(|(key, _)| key.trim() == name)?;
    Some(value.trim().to_owned())
}

pub fn proc_kib(path: &str, name: &str) -> Option<u64> {
    proc_field(path, name)?.strip_suffix(" kB")?.parse().ok()
}
