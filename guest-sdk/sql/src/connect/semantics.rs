//! `sameSemantics` and `semanticHash`. As in Spark, two plans that give the same rows may still count as different.

use std::collections::HashMap;
use std::sync::Arc;

use datafusion::common::Column;
use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::logical_expr::{Expr, LogicalPlan};

use crate::analysis::Relation;
use crate::error::Result;
use crate::tables::{FileTable, InputTable};

/// A plan's text, with numbers for the names of its columns.
pub fn fingerprint(relation: &Relation) -> Result<String> {
    let (mut numbers, mut text) = (HashMap::<String, usize>::new(), String::new());
    let mut number = |name: &str| {
        let next = numbers.len();
        numbers.entry(name.into()).or_insert(next).to_string()
    };
    relation.renewed()?.plan.apply_with_subqueries(|node| {
        text += &match node {
            LogicalPlan::TableScan(scan) => {
                let table = datafusion::datasource::source_as_provider(&scan.source)?;
                match (table.downcast_ref::<FileTable>(), table.downcast_ref()) {
                    (Some(files), _) => format!("{:?}", files.source),
                    (_, Some(InputTable(range))) if range.name == "Range" => range.detail.clone(),
                    // It is unique, since the caller still holds the other plan.
                    _ => format!("{:p}", Arc::as_ptr(&table)),
                }
            }
            LogicalPlan::Join(join) => format!("{:?} {:?}", join.join_type, join.null_equality),
            LogicalPlan::Sort(sort) => {
                format!("{:?}", Vec::from_iter(sort.expr.iter().map(|it| (it.asc, it.nulls_first))))
            }
            LogicalPlan::Limit(_) | LogicalPlan::Unnest(_) | LogicalPlan::EmptyRelation(_) => {
                node.display().to_string()
            }
            _ => format!("{:?} {}", std::mem::discriminant(node), node.inputs().len()),
        };
        for expr in node.expressions() {
            let numbered = expr.transform_up(|expr| {
                Ok(Transformed::yes(match expr {
                    Expr::Column(column) => Expr::Column(Column::from_name(number(&column.name))),
                    Expr::Alias(alias) => alias.expr.alias(number(&alias.name)),
                    other => other,
                }))
            });
            text += &format!(" {};", numbered?.data);
        }
        Ok(TreeNodeRecursion::Continue)
    })?;
    Ok(text)
}
