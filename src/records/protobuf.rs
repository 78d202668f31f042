//! Between a record's JSON and its protobuf message, by the descriptors of `proto/`.

use std::sync::LazyLock;

use prost::Message;
use prost_reflect::{
    DescriptorPool, DeserializeOptions, DynamicMessage, MessageDescriptor, SerializeOptions,
};
use serde_json::Value;

static DESCRIPTORS: LazyLock<DescriptorPool> = LazyLock::new(|| {
    let compiled = include_bytes!(concat!(env!("OUT_DIR"), "/descriptors.bin"));
    DescriptorPool::decode(compiled.as_slice()).expect("the build script compiled the descriptors")
});

pub(super) fn descriptor(message: &str) -> MessageDescriptor {
    DESCRIPTORS.get_message_by_name(&format!("jev.v1.{message}")).expect("every record has a message")
}

/// The fields that hold a `google.protobuf.Value` or `Struct`, where every number is a double.
const FREE_JSON: [&str; 5] = ["arguments", "result", "parameters", "state", "final_state"];

/// The largest integer that a double holds exactly, along with all below it.
const EXACT: u64 = 1 << 53;

pub(super) fn encode(message: &str, mut json: Value) -> serde_json::Result<Vec<u8>> {
    each_free_number(&mut json, false, &|number| {
        let size = number.as_u64().or(number.as_i64().map(i64::unsigned_abs));
        size.filter(|size| *size > EXACT).map(|_| number.to_string().into())
    });
    let options = DeserializeOptions::new().deny_unknown_fields(false);
    Ok(DynamicMessage::deserialize_with_options(descriptor(message), json, &options)?.encode_to_vec())
}

pub(super) fn decode(message: &str, bytes: &[u8]) -> anyhow::Result<Value> {
    let options = SerializeOptions::new()
        .use_proto_field_name(true)
        .stringify_64_bit_integers(false)
        .skip_default_fields(false);
    let message = DynamicMessage::decode(descriptor(message), bytes)?;
    let mut json = message.serialize_with_options(serde_json::value::Serializer, &options)?;
    each_free_number(&mut json, false, &|number| {
        let whole = number.as_f64().filter(|double| double.fract() == 0.0 && double.abs() <= EXACT as f64);
        whole.map(|double| (double as i64).into())
    });
    Ok(json)
}

fn each_free_number(json: &mut Value, free: bool, change: &impl Fn(&serde_json::Number) -> Option<Value>) {
    match json {
        Value::Number(number) if free => {
            if let Some(changed) = change(number) {
                *json = changed;
            }
        }
        Value::Array(items) => items.iter_mut().for_each(|item| each_free_number(item, free, change)),
        Value::Object(fields) => {
            for (key, value) in fields {
                each_free_number(value, free || FREE_JSON.contains(&key.as_str()), change);
            }
        }
        _ => {}
    }
}
