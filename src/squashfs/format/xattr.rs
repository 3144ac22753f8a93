//! Extended attributes.

use anyhow::Result;

use super::{Fields, Position, corrupt, put};

const NAMESPACES: [&[u8]; 3] = [b"user.", b"trusted.", b"security."];
const VALUE_ELSEWHERE: u16 = 0x100;
const MAX_NAME: usize = 255;
const MAX_VALUE: usize = 64 << 10;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Xattr {
    pub name: Vec<u8>,
    pub value: Vec<u8>,
}

impl Xattr {
    /// Whether an attribute of this name goes into containers and saved images. Other namespaces
    /// need privileges, and an overlay would act on its own attributes.
    pub fn is_kept(name: &[u8]) -> bool {
        let orders: [&[u8]; 2] = [b"overlay.", b"fuseoverlayfs."];
        name.strip_prefix(NAMESPACES[0]).is_some_and(|rest| {
            let is_order = orders.iter().any(|prefix| rest.starts_with(prefix));
            !is_order && !rest.is_empty() && !rest.contains(&0) && name.len() <= MAX_NAME
        })
    }

    pub fn size(&self) -> usize {
        self.name.len() + self.value.len()
    }

    /// `seek` goes to a value that several attributes share.
    pub(in crate::squashfs) fn parse<F: Fields>(
        from: &mut F,
        seek: impl FnOnce(Position) -> F,
    ) -> Result<Self> {
        let (kind, length) = (from.u16()?, from.u16()?);
        let namespace = NAMESPACES.get(usize::from(kind & !VALUE_ELSEWHERE));
        let namespace = *namespace.ok_or_else(|| corrupt("an attribute has no namespace"))?;
        let name = from.bytes(length.into(), MAX_NAME, "an attribute's name")?;
        let parse_value = |from: &mut F| {
            let length = from.u32()? as usize;
            from.bytes(length, MAX_VALUE, "an attribute's value")
        };
        let value = if kind & VALUE_ELSEWHERE == 0 {
            parse_value(from)?
        } else {
            let (_length, place) = (from.u32()?, from.u64()?);
            parse_value(&mut seek(Position::from_bits(place)))?
        };
        let name = [namespace, &name].concat();
        Ok(Self { name, value })
    }

    /// The attribute must be one that [is kept](Self::is_kept).
    pub(in crate::squashfs) fn encode(&self, out: &mut Vec<u8>) {
        let name = &self.name[NAMESPACES[0].len()..];
        put!(out, 0u16, name.len() as u16);
        out.extend(name);
        put!(out, self.value.len() as u32);
        out.extend(&self.value);
    }
}
