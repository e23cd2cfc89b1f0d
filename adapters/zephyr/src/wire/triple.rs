//! A subscription, as control notices list it.

#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct Triple {
    pub(crate) class: Vec<u8>,
    pub(crate) instance: Vec<u8>,
    pub(crate) recipient: Vec<u8>,
}

impl Triple {
    /// Names every instance of a class, as sent to everyone.
    pub(crate) fn whole_class(class: &[u8]) -> Self {
        Self {
            class: class.into(),
            instance: b"*".into(),
            recipient: Vec::new(),
        }
    }

    pub(crate) fn is_whole_class(&self) -> bool {
        self.instance == b"*" && self.recipient.is_empty()
    }

    pub(crate) fn parse_list(body: &[u8]) -> Vec<Self> {
        let fields: Vec<&[u8]> = body.split(|byte| *byte == 0).collect();
        let (triples, _) = fields.as_chunks();
        triples
            .iter()
            .take_while(|[class, _, _]| !class.is_empty())
            .map(|&[class, instance, recipient]| Self {
                class: class.into(),
                instance: instance.into(),
                recipient: recipient.into(),
            })
            .collect()
    }

    pub(crate) fn encode(&self) -> Vec<u8> {
        [&self.class[..], &self.instance, &self.recipient, &[]].join(&0)
    }
}
