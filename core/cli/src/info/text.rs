//! The report as text. Columns have fixed widths, so that one change alters one line.

use std::fmt::{self, Display, Formatter};

use spinwire::diagnosis::{DeviceReport, PortReport};

use super::{Footprint, Info, Setting, provider};
use crate::units;

impl Display for Info {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let Self { version, report, launcher, .. } = self;
        writeln!(f, "spinwire {version}\nhost: {}", report.host)?;
        writeln!(f, "launcher: {} ({})", launcher.name, launcher.reason)?;

        writeln!(f, "\ntransports")?;
        for transport in &report.transports {
            let state = transport.state.name();
            writeln!(f, "  {:<6} {state:<9} {}", transport.name, transport.detail)?;
        }

        writeln!(f, "\ndevices{}", if report.devices.is_empty() { "\n  none" } else { "" })?;
        report.devices.iter().try_for_each(|device| write_device(f, device))?;

        writeln!(f, "\nsettings")?;
        for Setting { name, value, origin } in &self.settings {
            let value = if value.is_empty() { "none" } else { value };
            writeln!(f, "  {name:<20} {value:<12} ({origin})")?;
        }

        writeln!(f, "\nlimits")?;
        let cpus = ("CPUs", units::ranges(&report.limits.cpus));
        for (name, value) in units::limits(&report.limits).into_iter().chain([cpus]) {
            writeln!(f, "  {name:<20} {value}")?;
        }

        let Footprint { ranks, bytes } = self.footprint;
        let mebibytes = bytes as f64 / f64::from(1 << 20);
        writeln!(f, "\nmemory")?;
        writeln!(
            f,
            "  {bytes} bytes ({mebibytes:.1} MiB) for an endpoint in a job of {ranks}, links aside"
        )?;

        writeln!(f, "\nMPI over spinwire")?;
        match &self.provider {
            Some(provider::Provider { open_mpi, mpich, intel_mpi, .. }) => {
                writeln!(f, "  Open MPI: {open_mpi}\n  MPICH: {mpich}\n  Intel MPI: {intel_mpi}")
            }
            None => writeln!(
                f,
                "  {} is neither beside this program nor in ../lib/libfabric; build or install it",
                provider::FILE
            ),
        }
    }
}

fn write_device(f: &mut Formatter<'_>, device: &DeviceReport) -> fmt::Result {
    write!(f, "  {}: driver {}", device.name, device.driver)?;
    device.fabric.iter().try_for_each(|fabric| write!(f, ", {fabric}"))?;
    writeln!(f)?;
    device.ports.iter().try_for_each(|port| write_port(f, port))
}

fn write_port(f: &mut Formatter<'_>, port: &PortReport) -> fmt::Result {
    let PortReport { number, state, link_layer, .. } = port;
    let rate = units::rate(port);
    write!(f, "    port {number}: {state}, {link_layer}, {rate}")?;
    port.mtu.iter().try_for_each(|mtu| write!(f, ", MTU {mtu}"))?;
    port.lid.iter().try_for_each(|lid| write!(f, ", LID {lid}"))?;
    writeln!(f)?;
    port.trouble.iter().try_for_each(|trouble| writeln!(f, "      unusable: {trouble}"))?;
    for gid in &port.gids {
        write!(f, "      GID {}: {}, {}", gid.index, gid.kind, gid.address)?;
        gid.interface.iter().try_for_each(|name| write!(f, " on {name}"))?;
        writeln!(
            f,
            "{}",
            if gid.in_other_namespace { " (in another network namespace)" } else { "" }
        )?;
    }
    Ok(())
}
