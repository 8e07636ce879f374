//! Turns rows into one block of ClickHouse's Native format, which costs a server a third as much to
//! insert: it has no rows to take apart, and looks up each distinct name once.

use foldhash::HashMap;

use crate::codec::{Decoded, Put, Take};

/// The version of `LowCardinality`'s encoding.
const SHARED_DICTIONARIES: u64 = 1;
/// Its flags: the dictionary is in this block and replaces any other, and indexes have 32 bits.
const OWN_DICTIONARY: u64 = 1 << 10 | 1 << 9 | 2;

pub(super) struct Block<'a> {
    columns: Vec<Column<'a>>,
    rows: usize,
}

struct Column<'a> {
    name: &'a str,
    of_type: &'a str,
    item: Item<'a>,
    /// For an array, how many items there are up to the end of each row.
    ends: Option<Vec<u8>>,
    items: u64,
    data: Vec<u8>,
}

enum Item<'a> {
    Fixed(usize),
    Text,
    /// The index of each text, and the texts in that order.
    Indexed(HashMap<&'a [u8], u32>, Vec<u8>),
}

impl<'a> Block<'a> {
    /// For columns with these names and types.
    pub(super) fn new(columns: &'a [(&str, String)]) -> Self {
        let column = |(name, of_type): &'a (&str, String)| {
            let inner = of_type.strip_prefix("Array(");
            let item = match inner.unwrap_or(of_type).trim_end_matches(')') {
                "String" => Item::Text,
                "LowCardinality(String" => Item::Indexed(HashMap::default(), Vec::new()),
                "DateTime" | "UInt32" | "Float32" => Item::Fixed(4),
                "UInt64" | "FixedString(8" => Item::Fixed(8),
                "FixedString(16" => Item::Fixed(16),
                other if other.starts_with("Enum8") => Item::Fixed(1),
                other => unreachable!("`spans` has no column of {other}"),
            };
            Column {
                name,
                of_type,
                item,
                ends: inner.map(|_| Vec::new()),
                items: 0,
                data: Vec::new(),
            }
        };
        Block { columns: columns.iter().map(column).collect(), rows: 0 }
    }

    /// Adds a row from the RowBinary of its first column, and that of the others.
    pub(super) fn push(&mut self, mut first: &'a [u8], mut others: &'a [u8]) -> Decoded<()> {
        self.rows += 1;
        self.columns[0].push(&mut first)?;
        self.columns[1..].iter_mut().try_for_each(|column| column.push(&mut others))
    }

    /// Empty if it has no rows.
    pub(super) fn finish(self) -> Vec<u8> {
        if self.rows == 0 {
            return Vec::new();
        }
        let mut out =
            Vec::with_capacity(self.columns.iter().map(|it| it.data.len() + 8 * self.rows).sum());
        out.count(self.columns.len());
        out.count(self.rows);
        for Column { name, of_type, item, ends, items, data } in self.columns {
            out.sized(name.as_bytes());
            out.sized(of_type.as_bytes());
            if let Item::Indexed(..) = item {
                out.extend(SHARED_DICTIONARIES.to_le_bytes());
            }
            out.extend(ends.unwrap_or_default());
            if let (Item::Indexed(indexes, texts), 1..) = (item, items) {
                out.extend(
                    [OWN_DICTIONARY, indexes.len() as u64].map(u64::to_le_bytes).as_flattened(),
                );
                out.extend(texts);
                out.extend(items.to_le_bytes());
            }
            out.extend(data);
        }
        out
    }
}

impl<'a> Column<'a> {
    #[inline]
    fn push(&mut self, row: &mut &'a [u8]) -> Decoded<()> {
        let count = if self.ends.is_some() { row.number()? } else { 1 };
        self.items += count;
        if let Some(ends) = &mut self.ends {
            ends.extend(self.items.to_le_bytes());
        }
        match &mut self.item {
            Item::Fixed(size) => self.data.extend_from_slice(row.bytes(*size * count as usize)?),
            Item::Text => {
                for _ in 0..count {
                    self.data.sized(row.sized()?);
                }
            }
            Item::Indexed(indexes, texts) => {
                for _ in 0..count {
                    let (text, next) = (row.sized()?, indexes.len() as u32);
                    let index = indexes.entry(text).or_insert_with(|| {
                        texts.sized(text);
                        next
                    });
                    self.data.extend(index.to_le_bytes());
                }
            }
        }
        Ok(())
    }
}
