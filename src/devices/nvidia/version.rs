//! Versions of the driver and of CUDA.

use std::cmp::Ordering;
use std::fmt;

/// The newest CUDA that each branch of the driver supports.
const CUDA_OF_BRANCH: [(u32, &str); 24] = [
    (418, "10.1"),
    (440, "10.2"),
    (450, "11.0"),
    (455, "11.1"),
    (460, "11.2"),
    (465, "11.3"),
    (470, "11.4"),
    (495, "11.5"),
    (510, "11.6"),
    (515, "11.7"),
    (520, "11.8"),
    (525, "12.0"),
    (530, "12.1"),
    (535, "12.2"),
    (545, "12.3"),
    (550, "12.4"),
    (555, "12.5"),
    (560, "12.6"),
    (565, "12.7"),
    (570, "12.8"),
    (575, "12.9"),
    (580, "13.0"),
    (590, "13.1"),
    (595, "13.2"),
];

/// Numbers with dots between them. The spelling is kept, since files are named `575.57.08`.
#[derive(Clone, Debug)]
pub struct Version {
    text: String,
    /// The numbers, without zeros at the end.
    numbers: Vec<u32>,
}

impl Version {
    pub fn parse(text: &str) -> Option<Self> {
        let numbers = text.split('.').map(|part| part.parse().ok());
        let mut numbers: Vec<u32> = numbers.collect::<Option<_>>()?;
        while numbers.pop_if(|last| *last == 0).is_some() {}
        let text = text.to_owned();
        Some(Self { text, numbers })
    }

    /// The version in a name such as `libcuda.so.550.127.05`, if it has several parts.
    pub fn of_file(name: &str, stem: &str) -> Option<Self> {
        let text = name.strip_prefix(stem)?.strip_prefix(".so.")?;
        Self::parse(text).filter(|_| text.contains('.'))
    }

    pub fn branch(&self) -> u32 {
        self.numbers.first().copied().unwrap_or(0)
    }

    /// The newest CUDA that a driver of this version supports, if that is known.
    pub fn cuda(&self) -> Option<Self> {
        let mut known = CUDA_OF_BRANCH.iter();
        Self::parse(known.find(|(branch, _)| *branch == self.branch())?.1)
    }

    pub fn compare(&self, other: &Self) -> Ordering {
        self.numbers.cmp(&other.numbers)
    }
}

impl fmt::Display for Version {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.text)
    }
}
