//! LXC and Proxmox container configuration.
