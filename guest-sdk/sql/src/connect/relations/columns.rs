//! The steps that choose, add and rename columns.

use datafusion::arrow::datatypes::DataType;
use datafusion::sql::sqlparser::ast::{Expr as Sql, SelectItem};

use super::{Planner, origins, places_named};
use crate::analysis::{Attribute, Relation, Scope, find};
use crate::connect::data_types::from_proto;
use crate::connect::expressions::{Translator, column};
use crate::connect::proto::expression::{Alias, ExprType};
use crate::connect::{given, proto};
use crate::error::{Result, bail};
use crate::expressions::{Binder, CastMode, Typed, can_store};
use crate::types::{self, same_name};

pub fn renamed(input: Relation, names: &[String]) -> Result<Relation> {
    let mut renamed = input.renamed(names)?.qualified(&[]);
    renamed.columns.iter_mut().for_each(|column| column.origin = None);
    Ok(renamed)
}

/// Attaches the metadata that aliases give.
fn apply_aliases<'a>(relation: &mut Relation, aliases: impl Iterator<Item = &'a Alias>) {
    for alias in aliases {
        for column in
            relation.columns.iter_mut().filter(|it| !it.is_hidden && alias.name == [it.name.as_str()])
        {
            column.metadata = alias.metadata.as_deref().map(Into::into).or(column.metadata.take());
        }
    }
}

impl<'p> Planner<'p> {
    /// Applies a select list. The old columns follow as hidden ones if they are wanted, and it is no aggregate.
    fn select(
        &self,
        translator: &Translator,
        input: &Relation,
        mut items: Vec<SelectItem>,
    ) -> Result<Relation> {
        let select = |items| translator.analyzer.select_items(input.clone(), items, Vec::new());
        let shown = origins::inherit(select(items.clone())?, &input.columns);
        items.extend(input.columns.iter().map(|old| SelectItem::UnnamedExpr(column(old))));
        let Some(Ok(all)) = self.keeps_dropped.then(|| select(items)) else { return Ok(shown) };
        let mut all = origins::inherit(all, &input.columns);
        all.columns[shown.columns.len()..].iter_mut().for_each(|old| old.is_hidden = true);
        all.columns.retain(|column| !(column.is_hidden && origins::is_among(column, &shown.columns)));
        Ok(all)
    }

    pub(super) fn project(&self, project: &'p proto::Project) -> Result<Relation> {
        let input =
            if project.input.is_some() { self.passing(&project.input)? } else { Relation::one_row()? };
        let mut translator = self.translator(&input);
        let items = translator.items(&project.expressions)?;
        let mut selected = self.select(&translator, &input, items)?;
        let aliases = project.expressions.iter().filter_map(|it| match &it.expr_type {
            Some(ExprType::Alias(alias)) => Some(&**alias),
            _ => None,
        });
        apply_aliases(&mut selected, aliases);
        Ok(selected)
    }

    pub(super) fn with_columns(&self, with: &'p proto::WithColumns) -> Result<Relation> {
        let input = self.passing(&with.input)?;
        let mut translator = self.translator(&input);
        let mut items = Vec::from_iter(input.visible().map(|old| SelectItem::UnnamedExpr(column(old))));
        for (number, alias) in with.aliases.iter().enumerate() {
            let (name, item) = (alias.name.join(", "), translator.alias(alias)?);
            if with.aliases[..number].iter().any(|earlier| same_name(&earlier.name.join(", "), &name)) {
                bail!("COLUMN_ALREADY_EXISTS", "the column `{name}` is given two values");
            }
            let places = places_named(&input, &name);
            places.iter().for_each(|place| items[*place] = item.clone());
            items.extend(places.is_empty().then_some(item));
        }
        let mut selected = self.select(&translator, &input, items)?;
        apply_aliases(&mut selected, with.aliases.iter());
        Ok(selected)
    }

    pub(super) fn with_columns_renamed(&self, with: &'p proto::WithColumnsRenamed) -> Result<Relation> {
        let input = self.passing(&with.input)?;
        let renamed = |old: &Attribute| {
            let rename = |name, it: &'p proto::with_columns_renamed::Rename| {
                if same_name(name, &it.col_name) { &*it.new_col_name } else { name }
            };
            crate::connect::expressions::aliased(column(old), with.renames.iter().fold(&*old.name, rename))
        };
        self.select(&self.translator(&input), &input, input.visible().map(renamed).collect())
    }

    /// As in Spark, a column that does not exist is not an error.
    pub(super) fn drop_columns(&self, drop: &'p proto::Drop) -> Result<Relation> {
        let (mut input, mut dropped) = (self.passing(&drop.input)?, Vec::new());
        for expression in &drop.columns {
            match self.translator(&input).one(expression) {
                Ok(Sql::CompoundIdentifier(parts)) => dropped.extend(
                    find(&input.columns, &parts)?.filter(|it| it.1 == parts.len()).map(|it| it.0.id.clone()),
                ),
                Err(error) if error.class().starts_with("AMBIGUOUS") => return Err(error),
                _ => {}
            }
        }
        input.columns.retain_mut(|column| {
            let is_dropped = dropped.contains(&column.id)
                || drop.column_names.iter().any(|name| same_name(name, &column.name));
            column.is_hidden |= is_dropped;
            !is_dropped || self.keeps_dropped
        });
        Ok(input)
    }

    pub(super) fn to_schema(&self, to: &'p proto::ToSchema) -> Result<Relation> {
        let (input, DataType::Struct(fields)) =
            (self.input(&to.input)?, from_proto(given(&to.schema, "schema")?)?)
        else {
            bail!("DATATYPE_MISMATCH", "a schema must be a struct")
        };
        let value = |field: &std::sync::Arc<datafusion::arrow::datatypes::Field>| {
            let name = [datafusion::sql::sqlparser::ast::Ident::new(field.name())];
            let found = Scope::new(&self.analyzer, &input.columns).start_of_name(&name)?.map(|it| it.0);
            Ok(reconciled(&self.analyzer.binder, found, field.data_type())?.named(field.name()))
        };
        Ok(origins::inherit(
            input.clone().project(fields.iter().map(value).collect::<Result<_>>()?)?,
            &input.columns,
        ))
    }
}

/// A value as another type, with a struct's fields matched by name. One that is missing is null.
pub fn reconciled(binder: &Binder, value: Option<Typed>, to: &DataType) -> Result<Typed> {
    let Some(value) = value else { return Typed::null(to) };
    match (&value.data_type, to) {
        (from, _) if from == to => Ok(value),
        (DataType::Struct(own), DataType::Struct(wanted)) => {
            let fields = wanted.iter().map(|field| {
                let found = own.iter().find(|it| same_name(it.name(), field.name()));
                let found = found.map(|it| binder.field(value.clone(), it.name())).transpose()?;
                Ok(reconciled(binder, found, field.data_type())?.named(field.name()))
            });
            let structure = binder.structure(fields.collect::<Result<_>>()?);
            binder.case(vec![(Typed::boolean(value.expr.is_not_null()), structure)], None)
        }
        (from, _) if can_store(from, to) && crate::commands::has_same_fields(from, to) => {
            binder.cast(value, to, CastMode::Ansi)
        }
        (from, _) => bail!(
            "INVALID_COLUMN_OR_FIELD_DATA_TYPE",
            "`{}` is {}, and cannot become {}",
            value.name,
            types::upper(from),
            types::upper(to)
        ),
    }
}
