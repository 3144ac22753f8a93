//! AMD's and Intel's GPUs, and network adapters.

use super::Tree;

const TOPOLOGY: &str = "/sys/class/kfd/kfd/topology/nodes";
/// The driver registers this many render nodes for each card, used or not.
const NODES_PER_CARD: u32 = 8;

impl Tree {
    /// A card node and a render node of the device at `device` under `/sys/bus`.
    fn drm_device(self, device: &str, card: u32, render: u32) -> Self {
        let names = [("card", card), ("renderD", render)];
        names.into_iter().fold(self, |tree, (kind, minor)| {
            let name = format!("{kind}{minor}");
            tree.file(&format!("/sys/bus/{device}/drm/{name}/dev"), "")
                .link(
                    &format!("/sys/class/drm/{name}/device"),
                    &format!("../../../bus/{device}"),
                )
                .node(&format!("/dev/dri/{name}"), 226, minor)
        })
    }

    /// A GPU of the PCI vendor `vendor`, such as `0x8086` for Intel, with its links in `by-path`.
    pub fn pci_gpu(self, address: &str, vendor: &str, card: u32, render: u32) -> Self {
        let link = format!("/dev/dri/by-path/pci-{address}");
        let vendor_file = format!("/sys/bus/pci/devices/{address}/vendor");
        self.drm_device(&format!("pci/devices/{address}"), card, render)
            .file(&vendor_file, format!("{vendor}\n"))
            .link(&format!("{link}-card"), &format!("../card{card}"))
            .link(&format!("{link}-render"), &format!("../renderD{render}"))
    }

    /// `cards` MI300s of `partitions` partitions each. Partition P of card C has the nodes
    /// `renderD{128+8C+P}` and `card{1+8C+P}`; `card0` is the management controller's.
    ///
    /// ROCm counts the cards in the reverse of that order, after two processors.
    pub fn amd_gpus(mut self, cards: u32, partitions: u32) -> Self {
        for processor in 0..2 {
            let properties = "cpu_cores_count 32\nsimd_count 0\ndrm_render_minor 0\n";
            self = self.file(&format!("{TOPOLOGY}/{processor}/properties"), properties);
        }
        for card in 0..cards {
            let bus = 0x10 + card;
            for partition in 0..NODES_PER_CARD {
                let number = card * NODES_PER_CARD + partition;
                let (address, render) = (format!("0000:{bus:02x}:00.0"), 128 + number);
                let platform = format!("platform/devices/amdgpu_xcp_{number}");
                self = match partition {
                    0 => self.pci_gpu(&address, "0x1002", 1 + number, render),
                    _ => self.drm_device(&platform, 1 + number, render),
                };
                if partition < partitions {
                    let node = 2 + (cards - 1 - card) * partitions + partition;
                    // Releases of the driver differ in where they put the partition's number.
                    let location = bus << 8 | partition << (28 * (card % 2));
                    let properties = format!(
                        "simd_count 152\nlocation_id {location}\ndomain 0\n\
                         drm_render_minor {render}\nunique_id {}\n",
                        7000 + card
                    );
                    self = self.file(&format!("{TOPOLOGY}/{node}/properties"), properties);
                }
            }
        }
        self.node("/dev/dri/card0", 226, 0).node("/dev/kfd", 511, 0)
    }

    /// Two Mellanox adapters (in PCI order `uverbs1`, which is `mlx5_0`, then `uverbs0`), an EFA
    /// adapter (`uverbs2`), a Slingshot adapter and GDRCopy.
    pub fn fabrics(mut self) -> Self {
        for (number, name, address, vendor) in [
            (0, "mlx5_1", "0000:c1:00.0", "0x15b3"),
            (1, "mlx5_0", "0000:c0:00.0", "0x15b3"),
            (2, "efa_0", "0000:c2:00.0", "0x1d0f"),
        ] {
            let class = format!("/sys/class/infiniband_verbs/uverbs{number}");
            let device = format!("bus/pci/devices/{address}");
            self = self
                .file(&format!("{class}/ibdev"), format!("{name}\n"))
                .link(&format!("{class}/device"), &format!("../../../{device}"))
                .file(&format!("/sys/{device}/vendor"), format!("{vendor}\n"))
                .node(
                    &format!("/dev/infiniband/uverbs{number}"),
                    231,
                    192 + number,
                );
        }
        self.node("/dev/infiniband/rdma_cm", 507, 0)
            .node("/dev/cxi0", 506, 0)
            .node("/dev/gdrdrv", 505, 0)
    }
}
