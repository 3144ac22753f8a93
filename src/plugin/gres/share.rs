//! The entries of a node's `Gres=` in slurm.conf.

/// How many devices of one gres and type the node has.
pub(super) struct Share {
    name: String,
    pub kind: Option<String>,
    pub count: usize,
    pub is_no_consume: bool,
}

impl Share {
    pub fn all(entries: &str, gres: &str) -> Vec<Self> {
        let shares = entries.split(',').filter_map(Self::parse);
        shares.filter(|share| share.name == gres).collect()
    }

    /// Reads `NAME[:TYPE][:no_consume][:COUNT][(S:SOCKETS)]`.
    fn parse(entry: &str) -> Option<Self> {
        let mut fields: Vec<&str> = entry.split('(').next()?.split(':').collect();
        let is_no_consume = fields.contains(&"no_consume");
        fields.retain(|field| *field != "no_consume");
        let count = fields.last()?.parse().ok();
        fields.truncate(fields.len() - usize::from(count.is_some()));
        Some(Self {
            name: fields.first()?.to_lowercase(),
            kind: fields.get(1).map(|kind| kind.to_lowercase()),
            count: count.unwrap_or(1),
            is_no_consume,
        })
    }
}
