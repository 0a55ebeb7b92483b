//! `spark.conf`.

use super::given;
use super::proto::config_request::operation::OpType;
use super::proto::{ConfigRequest, ConfigResponse, KeyValue};
use crate::SparkSession;
use crate::error::{Result, error};
use crate::settings::is_modifiable;

pub fn answer(spark: &SparkSession, request: &ConfigRequest) -> Result<ConfigResponse> {
    let (mut pairs, mut warnings) = (Vec::new(), Vec::new());
    let mut put = |key: &str, value: Option<String>| pairs.push(KeyValue { key: key.into(), value });
    match given(&given(&request.operation, "operation")?.op_type, "operation")? {
        OpType::Set(set) => {
            for KeyValue { key, value } in &set.pairs {
                match spark.settings().with(key, value.as_deref()) {
                    Ok(settings) => spark.change_settings(settings),
                    Err(_) if spark.setting(key) == *value => {}
                    // A builder's settings for the cluster change no answer, and the session has begun by now.
                    Err(error) if set.silent() && !key.starts_with("spark.sql.") => {
                        warnings.push(error.message().into())
                    }
                    Err(error) => return Err(error),
                }
            }
        }
        OpType::Get(get) => {
            for key in &get.keys {
                put(
                    key,
                    Some(spark.setting(key).ok_or_else(|| error!("SQL_CONF_NOT_FOUND", "{key} is not set"))?),
                );
            }
        }
        OpType::GetWithDefault(get) => {
            get.pairs.iter().for_each(|it| put(&it.key, spark.setting(&it.key).or(it.value.clone())))
        }
        OpType::GetOption(get) => get.keys.iter().for_each(|key| put(key, spark.setting(key))),
        OpType::GetAll(all) => {
            for key in spark.settings().given().keys() {
                key.strip_prefix(all.prefix()).into_iter().for_each(|rest| put(rest, spark.setting(key)));
            }
        }
        OpType::Unset(unset) => unset.keys.iter().try_for_each(|key| spark.reset(Some(key.clone())))?,
        OpType::IsModifiable(asked) => {
            asked.keys.iter().for_each(|key| put(key, Some(is_modifiable(key).to_string())))
        }
    }
    Ok(ConfigResponse { pairs, warnings, ..Default::default() })
}
