//! Recognises the messages that the NVIDIA driver writes to the kernel log.

use super::{KERNEL_MESSAGES, KernelMessage, KnownXid, Recovery};

/// An error that a GPU reported: `NVRM: Xid (PCI:0000:01:00): 79, pid=7, name=python, TEXT`.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Xid<'a> {
    /// The GPU's PCI address without the function number, such as `0000:01:00`.
    pub slot: &'a str,
    pub number: u32,
    pub line: &'a str,
}

pub fn all() -> impl Iterator<Item = &'static KernelMessage> {
    KERNEL_MESSAGES.messages.iter().chain(&KERNEL_MESSAGES.signatures)
}

/// Returns the known driver message in `line`, unless the line is an Xid error.
pub fn recognise(line: &str) -> Option<&'static KernelMessage> {
    let mut known = KERNEL_MESSAGES.messages.iter();
    known.find(|message| line.contains(&message.text)).filter(|_| Xid::parse(line).is_none())
}

pub fn is_signature_error(line: &str) -> bool {
    KERNEL_MESSAGES.signatures.iter().any(|message| line.contains(&message.text))
}

pub fn xid(number: u32) -> Option<&'static KnownXid> {
    KERNEL_MESSAGES.xids.get(&number.to_string())
}

impl<'a> Xid<'a> {
    pub fn parse(line: &'a str) -> Option<Self> {
        let (address, rest) = line.split_once("NVRM: Xid (")?.1.split_once("): ")?;
        let slot = address.trim_start_matches("PCI:").split(' ').next()?;
        Some(Self { slot, number: rest.split(',').next()?.trim().parse().ok()?, line })
    }

    /// Returns the recovery action, or `None` if neither the line nor the table gives one.
    pub fn recovery(self) -> Option<Recovery> {
        let change = self.line.split_once("recovery action changed").map_or("", |(_, rest)| rest);
        match change.split_once(" to ") {
            Some((_, action)) if action.contains("Reboot") => Some(Recovery::Reboot),
            Some((_, action)) if action.contains("None") => Some(Recovery::None),
            _ => Some(xid(self.number)?.recovery),
        }
    }
}

impl Recovery {
    pub fn advice(self) -> &'static str {
        match self {
            Self::None => "nothing, unless another Xid comes with it",
            Self::RestartProgram => "start the program again; the GPU itself is fit for use",
            Self::ResetGpu => "stop what uses the GPU, and reset it; if it recurs, test the card",
            Self::Reboot => "reboot; if it recurs, check the card's power, cooling and riser",
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn parses_each_xid_format() {
        let rows = [
            ("NVRM: Xid (PCI:0000:3b:00): 79, pid=0, name=x, GPU has fallen", 79, Recovery::Reboot),
            (
                "NVRM: Xid (PCI:0000:3b:00 GPU-I:01 GPU-CI:00): 31, Ch 8",
                31,
                Recovery::RestartProgram,
            ),
            (
                "NVRM: Xid (PCI:0000:3b:00): 154, GPU recovery action changed from 0x2 \
                 (Node Reboot Required) to 0x0 (None)",
                154,
                Recovery::None,
            ),
        ];
        for (line, number, recovery) in rows {
            let xid = Xid::parse(line).unwrap();
            assert_eq!((xid.slot, xid.number), ("0000:3b:00", number));
            assert_eq!(xid.recovery(), Some(recovery));
        }
        assert_eq!(Xid::parse("nvidia-nvswitch0: SXid (PCI:0000:05:00.0): 12028, Non-fatal"), None);
    }

    #[test]
    fn xid_keys_are_numbers() {
        assert!(KERNEL_MESSAGES.xids.keys().all(|key| key.parse::<u32>().is_ok()));
    }
}
